//! What a failure was, in words that hold no URL, and whether the request was carried out (rule P4).

use std::time::Duration;

use agentfs_bucket::driver;
use agentfs_core::{Error, ErrorKind};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

/// Its code is only `InvalidRequest`.
const COPY_IS_TOO_LARGE: &str = "larger than the maximum allowable size for a copy source";

pub(crate) fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

pub(crate) fn convert<E>(error: SdkError<E>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    let causes =
        || std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    let never_connected = || causes().any(|cause| cause.to_string().contains("(Connect)"));
    let lacks_credentials = || causes().any(|cause| cause.to_string().contains("credential"));
    match (&error, status(&error), error.code()) {
        (_, _, Some("NoSuchBucket")) => driver::no_bucket(),
        (_, Some(400), _) if error.message().is_some_and(|it| it.contains(COPY_IS_TOO_LARGE)) => {
            let message = "its source is larger than the 5 GiB that the object store copies in one \
                           request. Use the vendor's own tools for that file";
            Error::new(ErrorKind::TooLarge, message)
        }
        (_, Some(301), _) => {
            Error::new(ErrorKind::InvalidConfig, "the bucket is in another region")
        }
        (_, Some(401 | 403), _) => driver::refused(),
        (_, Some(507), _) => Error::new(ErrorKind::NoSpace, "the object store is full"),
        (_, Some(501), _) => driver::lacks_feature(),
        (_, Some(429 | 503), _) => {
            let asked = error.raw_response().and_then(|it| it.headers().get("retry-after"));
            driver::throttled(Duration::from_secs(
                asked.and_then(|it| it.parse().ok()).unwrap_or(0),
            ))
        }
        // A conditional write that met another in flight, and did not apply.
        (_, Some(409), _) => {
            Error::new(ErrorKind::Unavailable, "the object store is busy. Try again")
        }
        (_, Some(status @ 300..=499), code) if status != 408 => {
            let message =
                format!("the object store refused with {status} {}", code.unwrap_or_default());
            Error::new(ErrorKind::Other, message)
        }
        (SdkError::DispatchFailure(_), ..) if lacks_credentials() => {
            Error::new(ErrorKind::InvalidConfig, "no AWS credentials were found")
        }
        (SdkError::DispatchFailure(_), ..) if never_connected() => driver::unreachable(),
        (SdkError::ConstructionFailure(_), ..) => {
            Error::new(ErrorKind::InvalidConfig, "the S3 client is not set up properly")
        }
        _ => driver::lost(),
    }
    .with_source(error)
}
