//! Object stores and LangSmith as they are hosted: throttled, slow, and set up by other tools.

use std::{
    collections::HashMap,
    fs,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use agentfs_object_store::object_store::{Attribute, Attributes, ObjectStore, ObjectStoreExt};
use agentfs_s3::aws_sdk_s3::types::StorageClass;
use anyhow::Result;
use serde_json::json;
use xtask::Service::{self, Azurite, LangsmithMock, Minio};

use crate::{
    Tests, add,
    binary::User,
    layouts::DENY_ENV,
    processes::{backend_of, user_named, user_of},
    relay::{Relay, Verdict},
    support::{Login, Need, fresh_dir, unique},
};

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Shared(Minio) =>
        w5_an_edit_on_s3_keeps_the_attributes,
        c3_a_refused_key_is_an_error_beside_a_mount,
        an_empty_page_is_not_the_end_of_a_listing,
        a3_a_listing_under_a_rule_does_not_walk_the_tree,
        s3_a_search_that_runs_out_of_time_gives_what_it_has,
        a_move_waits_where_a_key_takes_one_write_a_second,
        a_move_of_more_than_s3_copies_at_once_says_so_and_leaves_nothing,
    );
    add!(tests, Need::Shared(Azurite) =>
        w5_an_edit_on_azure_keeps_the_attributes,
        a_leased_blob_is_named_and_not_tried_again,
        azures_own_variables_are_read,
        s3_a_listing_on_azure_goes_page_by_page,
    );
    for service in [Minio, Azurite, LangsmithMock] {
        let name = format!("hosted_buckets::{}::throttling_is_waited_out", service.name());
        tests.add(name, Need::Shared(service), async move |url| {
            throttling_is_waited_out(service, &url)
        });
    }
    for service in [Minio, Azurite] {
        let name = format!("hosted_buckets::{}::a_501_is_a_refusal", service.name());
        tests.add(name, Need::Shared(service), async move |url| a_501_is_a_refusal(service, &url));
    }
    add!(tests, Need::Shared(LangsmithMock) => langchains_variables_are_read_and_a_new_name_is_checked);
    add!(tests, Need::Nothing =>
        a_kind_of_google_credential_that_is_not_supported_is_named,
        an_object_that_google_holds_as_gzip_is_read_as_it_is_stored,
    );
}

fn error_body(code: &str) -> String {
    format!("<?xml version=\"1.0\"?><Error><Code>{code}</Code><Message>no</Message></Error>")
}

fn upload_tree(user: &User, paths: impl Iterator<Item = String>) -> Result<()> {
    let tree = fresh_dir();
    for path in paths.map(|path| tree.join(path)) {
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, "needle\n")?;
    }
    user.ok(&["upload", tree.to_str().unwrap(), "/"]);
    Ok(())
}

async fn w5_an_edit_on_s3_keeps_the_attributes(url: String) -> Result<()> {
    let (s3, name) = (Login::parse(&url).s3(), unique());
    let (key, note) = (format!("{name}/page.html"), "n".repeat(1500));
    let put = s3.put_object().bucket("agentfs").key(&key).body(b"0".to_vec().into());
    let put = put.content_type("text/html").cache_control("max-age=60").content_language("fr");
    put.metadata("note", &note)
        .tagging("team=a%20b")
        .storage_class(StorageClass::ReducedRedundancy)
        .send()
        .await?;

    // Enough for our own list of writes to outgrow the room that the note leaves.
    let mut mcp = user_named(Minio, &url, &name).mcp();
    for n in 0..25 {
        let edit = json!({"file_path": "/page.html", "old_string": n.to_string(), "new_string": (n + 1).to_string()});
        mcp.call("edit_file", edit).unwrap();
    }
    mcp.call("write_file", json!({"file_path": "/page.html", "content": "anew"})).unwrap();
    let head = s3.head_object().bucket("agentfs").key(&key).send().await?;
    assert_eq!(
        (head.content_type(), head.cache_control(), head.content_language(), head.storage_class()),
        (Some("text/html"), Some("max-age=60"), Some("fr"), Some(&StorageClass::ReducedRedundancy))
    );
    assert_eq!(head.metadata().unwrap()["note"], note);
    let tags = s3.get_object_tagging().bucket("agentfs").key(&key).send().await?.tag_set;
    assert!(tags.iter().map(|tag| (tag.key(), tag.value())).eq([("team", "a b")]));
    Ok(())
}

async fn w5_an_edit_on_azure_keeps_the_attributes(url: String) -> Result<()> {
    let (azure, name) = (Login::parse(&url).azure(), unique());
    let attributes = [
        (Attribute::ContentType, "text/html"),
        (Attribute::CacheControl, "max-age=60"),
        (Attribute::Metadata("note".into()), "kept"),
    ];
    let key = format!("{name}/page.html").into();
    azure.put_opts(&key, "old".into(), Attributes::from_iter(attributes.clone()).into()).await?;
    let user = user_named(Azurite, &url, &name);
    user.ok(&["edit", "/page.html", "old", "new"]);
    let kept = azure.get(&key).await?.attributes;
    for (attribute, value) in attributes {
        assert_eq!(kept.get(&attribute).map(AsRef::as_ref), Some(value));
    }
    Ok(())
}

async fn c3_a_refused_key_is_an_error_beside_a_mount(url: String) -> Result<()> {
    static REVOKED: AtomicBool = AtomicBool::new(false);
    let relay = Relay::to(&url, |_| {
        if REVOKED.load(Ordering::SeqCst) {
            Verdict::Answer("403 Forbidden", error_body("InvalidAccessKeyId"))
        } else {
            Verdict::Pass
        }
    });
    let mut mcp = user_of(Minio, &relay.url).with(&["--mount", "/m/=state:"]).mcp();
    mcp.call("write_file", json!({"file_path": "/a", "content": "needle"})).unwrap();
    REVOKED.store(true, Ordering::SeqCst);
    assert!(mcp.call("grep", json!({"pattern": "needle"})).unwrap_err().contains("credentials"));
    assert!(mcp.call("ls", json!({})).unwrap_err().contains("credentials"));
    assert!(mcp.close().contains("InvalidAccessKeyId"), "rule P5");
    Ok(())
}

/// Every page of this mock but the last is empty.
async fn an_empty_page_is_not_the_end_of_a_listing(url: String) -> Result<()> {
    let page = |body: &str| {
        Verdict::Answer("200 OK", format!("<ListBucketResult>{body}</ListBucketResult>"))
    };
    let name = unique();
    let object = format!("<Contents><Key>{name}/d/a</Key><Size>7</Size><ETag>e</ETag></Contents>");
    let relay = Relay::to(&url, move |request| match request.lines().next().unwrap() {
        line if !line.contains("list-type=2") => Verdict::Pass,
        line if line.contains("continuation-token=last") => page(&object),
        _ => page(
            "<IsTruncated>true</IsTruncated><NextContinuationToken>last</NextContinuationToken>",
        ),
    });
    let user = |url| user_named(Minio, url, &name);
    user(&url).ok(&["write", "/d/a", "needle\n"]);
    assert_eq!(user(&relay.url).ok(&["grep", "needle", "/d"]), "/d/a:1:needle\n");
    user(&relay.url).ok(&["delete", "/d"]);
    assert_eq!(user(&url).ok(&["glob", "*"]), "");
    Ok(())
}

async fn a3_a_listing_under_a_rule_does_not_walk_the_tree(url: String) -> Result<()> {
    let relay = Relay::to(&url, |_| Verdict::Pass);
    let user = user_of(Minio, &relay.url);
    upload_tree(&user, (0..60).map(|n| format!("{}/{n}", n % 3)).chain(["hollow/.env".into()]))?;
    let mut mcp = user.configured(DENY_ENV).mcp();
    relay.take_requests();
    assert_eq!(mcp.call("ls", json!({})).unwrap(), "/0/\n/1/\n/2/");
    let requests = relay.take_requests();
    let is_cheap = |request: &String| request.contains("delimiter") || request.contains("max-keys");
    assert!(requests.len() <= 7 && requests.iter().all(is_cheap), "{requests:#?}");
    Ok(())
}

/// After the first page of a listing, the store stops answering.
fn gives_its_first_page(service: Service, url: &str, first_page: &'static str) -> Result<()> {
    let name = unique();
    let user = |url| user_named(service, url, &name);
    user(url).ok(&["write", "/a", "needle\n"]);
    let page = first_page.replace("KEY", &format!("{name}/a"));
    let relay = Relay::to(url, move |request| match request.lines().next().unwrap() {
        line if line.contains("=more") => {
            std::thread::sleep(Duration::from_secs(30));
            Verdict::LoseReply
        }
        line if line.contains(".agentfs-check") => Verdict::Pass,
        line if line.contains("list-type=2") || line.contains("comp=list") => {
            Verdict::Answer("200 OK", page.clone())
        }
        _ => Verdict::Pass,
    });
    let user = user(&relay.url).configured("tools = { search_timeout = 3 }");
    for (tool, arguments) in [("grep", r#"{"pattern": "needle"}"#), ("glob", r#"{"pattern": "*"}"#)]
    {
        assert!(user.ok(&["call", tool, arguments]).starts_with("/a\n[Time ran out"), "{tool}");
    }
    Ok(())
}

async fn s3_a_search_that_runs_out_of_time_gives_what_it_has(url: String) -> Result<()> {
    let page = "<ListBucketResult><Contents><Key>KEY</Key><Size>7</Size><ETag>e</ETag></Contents>\
                <NextContinuationToken>more</NextContinuationToken></ListBucketResult>";
    gives_its_first_page(Minio, &url, page)
}

async fn s3_a_listing_on_azure_goes_page_by_page(url: String) -> Result<()> {
    let page = "<EnumerationResults><Blobs><Blob><Name>KEY</Name><Properties><Last-Modified>\
                Thu, 01 Jan 2026 00:00:00 GMT</Last-Modified><Etag>e</Etag><Content-Length>7</Content-Length>\
                <Content-Type>text/plain</Content-Type></Properties></Blob></Blobs>\
                <NextMarker>more</NextMarker></EnumerationResults>";
    gives_its_first_page(Azurite, &url, page)
}

fn is_write(request: &str) -> bool {
    request.starts_with("PUT ") || request.lines().next().unwrap().contains("/commits ")
}

/// Each key takes one write in two seconds.
fn throttling_is_waited_out(service: Service, url: &str) -> Result<()> {
    let last_writes = Mutex::new(HashMap::<String, Instant>::new());
    let relay = Relay::to(url, move |request| {
        let (key, mut last_writes) = (request.lines().next().unwrap(), last_writes.lock().unwrap());
        if !is_write(request) {
            return Verdict::Pass;
        }
        if last_writes.get(key).is_some_and(|last| last.elapsed() < Duration::from_secs(2)) {
            return Verdict::Answer("429 Too Many Requests", error_body("SlowDown"));
        }
        last_writes.insert(key.to_owned(), Instant::now());
        Verdict::Pass
    });
    let mut mcp = user_of(service, &relay.url).mcp();
    mcp.call("write_file", json!({"file_path": "/a", "content": "x"})).unwrap();
    mcp.call("edit_file", json!({"file_path": "/a", "old_string": "x", "new_string": "xy"}))
        .unwrap();
    assert_eq!(mcp.call("read_file", json!({"file_path": "/a"})).unwrap(), "1  xy");
    Ok(())
}

fn a_501_is_a_refusal(service: Service, url: &str) -> Result<()> {
    let relay = Relay::to(url, |request| {
        if is_write(request) && request.to_lowercase().contains("if-match") {
            Verdict::Answer("501 Not Implemented", error_body("NotImplemented"))
        } else {
            Verdict::Pass
        }
    });
    let user = user_of(service, &relay.url);
    user.ok(&["write", "/a", "x"]);
    assert!(user.run(&["edit", "/a", "x", "y"]).stderr.ends_with("so nothing was changed\n"));
    Ok(())
}

/// The answer is the one that Azure documents, and that Azurite gives.
async fn a_leased_blob_is_named_and_not_tried_again(url: String) -> Result<()> {
    let relay = Relay::to(&url, |request| {
        if is_write(request) && request.to_lowercase().contains("if-match") {
            Verdict::Answer("412 Precondition Failed", error_body("LeaseIdMissing"))
        } else {
            Verdict::Pass
        }
    });
    let user = user_of(Azurite, &relay.url);
    user.ok(&["write", "/a", "x"]);
    relay.take_requests();
    assert!(user.run(&["edit", "/a", "x", "y"]).stderr.contains("is leased"));
    assert_eq!(relay.take_requests().iter().filter(|request| is_write(request)).count(), 1);
    Ok(())
}

async fn azures_own_variables_are_read(url: String) -> Result<()> {
    let (Login { key: account, secret, endpoint }, name) = (Login::parse(&url), unique());
    let string =
        format!("AccountName={account};AccountKey={secret};BlobEndpoint={endpoint}/{account};");
    let by_string = User::new().env("AZURE_STORAGE_CONNECTION_STRING", &string);
    by_string.ok(&["--backend", &format!("az://agentfs/{name}"), "write", "/a", "same"]);
    let by_name =
        User::new().env("AZURE_STORAGE_ACCOUNT", &account).env("AZURE_STORAGE_KEY", &secret);
    assert_eq!(by_name.ok(&["--backend", &backend_of(Azurite, &url, &name), "read", "/a"]), "same");
    Ok(())
}

async fn langchains_variables_are_read_and_a_new_name_is_checked(url: String) -> Result<()> {
    let login = Login::parse(&url);
    let user = User::new()
        .env("LANGCHAIN_API_KEY", &login.secret)
        .env("LANGCHAIN_ENDPOINT", &login.endpoint);
    user.ok(&["--backend", &format!("hub://acme/{}", unique()), "write", "/a", ""]);
    let refused = user.run(&["--backend", "hub://acme/My.Repo", "write", "/a", ""]);
    assert!(refused.stderr.contains("starts with a small letter"), "{refused:?}");
    Ok(())
}

/// The file is refused as it is read, so nothing is contacted.
async fn a_kind_of_google_credential_that_is_not_supported_is_named(_: String) -> Result<()> {
    let file = fresh_dir().join("credentials.json");
    fs::write(&file, r#"{"type": "external_account"}"#)?;
    let user = User::new().env("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap());
    let ran =
        user.env("GOOGLE_BASE_URL", "http://127.0.0.1:1").run(&["--backend", "gs://bucket", "ls"]);
    assert!(ran.status == 2 && ran.stderr.contains("are not supported"), "{ran:?}");
    Ok(())
}

/// As on Cloudflare's R2.
async fn a_move_waits_where_a_key_takes_one_write_a_second(url: String) -> Result<()> {
    let last_writes = Mutex::new(HashMap::<String, Instant>::new());
    let relay = Relay::to(&url, move |request| {
        let mut words = request.split([' ', '?']);
        let (Some("PUT" | "DELETE"), Some(key)) = (words.next(), words.next()) else {
            return Verdict::Pass;
        };
        let mut last_writes = last_writes.lock().unwrap();
        if last_writes.get(key).is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            return Verdict::Answer("429 Too Many Requests", error_body("TooManyRequests"));
        }
        last_writes.insert(key.to_owned(), Instant::now());
        Verdict::Pass
    });
    let user = user_of(Minio, &relay.url);
    user.ok(&["write", "/a", "text"]);
    user.ok(&["move", "/a", "/b"]);
    assert_eq!((user.ok(&["glob", "*"]), user.ok(&["read", "/b"])), ("/b\n".into(), "text".into()));
    Ok(())
}

async fn a_move_of_more_than_s3_copies_at_once_says_so_and_leaves_nothing(
    url: String,
) -> Result<()> {
    let relay = Relay::to(&url, |request| {
        if !request.to_lowercase().contains("x-amz-copy-source:") {
            return Verdict::Pass;
        }
        let said = ">The specified copy source is larger than the maximum allowable size for a copy \
                    source: 5368709120<";
        Verdict::Answer("400 Bad Request", error_body("InvalidRequest").replace(">no<", said))
    });
    let user = user_of(Minio, &relay.url);
    user.ok(&["write", "/a", "text"]);
    let ran = user.run(&["move", "/a", "/b"]);
    assert!(ran.stderr.contains("/b: its source is larger than the 5 GiB"), "{ran:?}");
    assert_eq!(user.ok(&["glob", "*"]), "/a\n");
    Ok(())
}

/// Google's answer about an object that is marked as gzip. It has no length either way, and an ETag
/// only if the object is sent as it is stored, which `always-unpacked` never is.
fn as_google_does(request: &str) -> Verdict {
    let line = request.lines().next().unwrap();
    if line.contains("list-type=2") {
        return Verdict::Answer("200 OK", "<ListBucketResult></ListBucketResult>".into());
    }
    if !line.contains("packed") {
        return Verdict::Answer("404 Not Found", String::new());
    }
    let is_as_stored = request.contains("accept-encoding: gzip") && !line.contains("always");
    let (about, body) = if is_as_stored {
        ("Content-Encoding: gzip\r\nETag: \"e\"\r\n", "6\r\npacked\r\n0\r\n\r\n")
    } else {
        ("", "8\r\nunpacked\r\n0\r\n\r\n")
    };
    let body = if line.starts_with("HEAD") { "" } else { body };
    let response = format!(
        "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n{about}\
         Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\nx-goog-generation: 1\r\n\
         x-goog-stored-content-encoding: gzip\r\nx-goog-stored-content-length: 6\r\n\r\n{body}"
    );
    Verdict::Raw(response.into_bytes())
}

async fn an_object_that_google_holds_as_gzip_is_read_as_it_is_stored(_: String) -> Result<()> {
    // The relay answers every request itself.
    let relay = Relay::to("http://key:secret@127.0.0.1:1", as_google_does);
    let user = User::new()
        .env("GOOGLE_BEARER_TOKEN", "static")
        .env("GOOGLE_BASE_URL", &Login::parse(&relay.url).endpoint)
        .with(&["--backend", "gs://bucket"]);
    assert_eq!(user.ok(&["read", "/packed"]), "packed");
    let ran = user.run(&["read", "/always-unpacked"]);
    assert!(ran.stderr.contains("Store it without a Content-Encoding"), "{ran:?}");
    Ok(())
}
