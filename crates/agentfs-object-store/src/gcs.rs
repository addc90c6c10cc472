//! Reading an object that Google Cloud Storage holds with `Content-Encoding: gzip`.

use agentfs_core::async_trait;
use object_store::{
    ClientOptions, HeaderValue,
    client::{
        HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
        ReqwestConnector,
    },
};

/// Makes Google send each object's bytes as they are stored, as other stores do. Give it to
/// `GoogleCloudStorageBuilder::with_http_connector`.
///
/// Without it, an object that is marked as gzip is unpacked on the way. It then has neither a size
/// nor an ETag, and `object_store` needs both.
#[derive(Debug)]
pub struct GcsConnector;

impl HttpConnector for GcsConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(AsStored(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct AsStored(HttpClient);

#[async_trait]
impl HttpService for AsStored {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // A listing or a token, each of which has a query, could not be read if it came packed.
        if !request.method().is_safe() || request.uri().query().is_some() {
            return self.0.execute(request).await;
        }
        request.headers_mut().insert("accept-encoding", HeaderValue::from_static("gzip"));
        let mut response = self.0.execute(request).await?;
        let headers = response.headers_mut();
        // A large one comes in chunks even so.
        if headers.contains_key("content-encoding")
            && let Some(size) = headers.get("x-goog-stored-content-length").cloned()
        {
            headers.entry("content-length").or_insert(size);
        }
        Ok(response)
    }
}
