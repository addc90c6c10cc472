//! Who gets into `agentfs serve`, and which layouts it refuses to serve.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::Result;
use aws_lc_rs::{
    hmac,
    rand::SystemRandom,
    rsa::KeySize,
    signature::{Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256, RSA_PSS_SHA256, RsaKeyPair},
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Tests, add,
    binary::User,
    caller::{ANN, TOKENS, status},
    replica::{Issuer, Replica, base64, jwt, now, until},
    support::Need,
};

const PRIVATE: &str = "backend = 'sqlite:files.db?namespace={tenant}&namespace={user}'\n";

pub(crate) fn register(tests: &mut Tests) {
    add!(tests, Need::Nothing =>
        q1_a_bad_token_gets_401_or_403_and_nothing_else,
        q1_rsa_and_ed25519_keys_serve_only_their_own_algorithm,
        q1_keys_are_rotated_and_outlast_the_issuers_outage,
        q1_the_key_file_is_out_of_a_tenants_reach,
        a_client_is_told_where_to_get_a_token,
        q2_a_layout_that_would_mix_tenants_is_refused,
        q3_no_foreign_page_gets_in_and_no_home_is_served,
        q3_a_page_gets_in_only_from_an_allowed_origin,
    );
}

fn with(mut claims: Value, name: &str, value: Value) -> Value {
    match value {
        Value::Null => drop(claims.as_object_mut().unwrap().remove(name)),
        value => claims[name] = value,
    }
    claims
}

async fn q1_a_bad_token_gets_401_or_403_and_nothing_else(_: String) -> Result<()> {
    let (user, issuer) = (User::new(), Issuer::new("one"));
    let table = issuer.publish(&user);
    let user = user.configured(&format!("{PRIVATE}{table}"));
    let replica = Replica::start(&user);
    let good = || Issuer::claims("acme", "ann");
    let ann = replica.caller(&issuer.token(&good()));
    assert_eq!(ann.put("/plan", "the plan").await, 201);

    let changed = |name, value| issuer.token(&with(good(), name, value));
    let with_public_key = |message: &[u8]| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, issuer.jwk().to_string().as_bytes());
        hmac::sign(&key, message).as_ref().to_vec()
    };
    let bobs = changed("sub", json!("bob"));
    let spliced =
        [ann.token.rsplit_once('.').unwrap().0, bobs.rsplit_once('.').unwrap().1].join(".");
    for (what, token, expected) in [
        ("none", String::new(), 401),
        ("no JWT", "x".repeat(40), 401),
        ("expired", changed("exp", json!(now() - 2)), 401),
        ("expired in 1970", changed("exp", json!(0)), 401),
        ("no expiry", changed("exp", Value::Null), 401),
        ("too early", changed("nbf", json!(now() + 600)), 401),
        ("foreign issuer", changed("iss", json!("https://other.example")), 401),
        ("no issuer", changed("iss", Value::Null), 401),
        ("foreign audience", changed("aud", json!(["other"])), 401),
        ("no audience", changed("aud", Value::Null), 401),
        ("foreign key", Issuer::new("one").token(&good()), 401),
        ("unknown key", Issuer::new("two").token(&good()), 401),
        ("unsigned", jwt(&json!({"alg": "none"}), &good(), |_| Vec::new()), 401),
        ("HMAC", jwt(&json!({"alg": "HS256", "kid": "one"}), &good(), with_public_key), 401),
        ("another's signature", spliced, 401),
        ("no claim", changed("org", Value::Null), 403),
        ("empty claim", changed("sub", json!("")), 403),
        ("list for a claim", changed("org", json!({"id": ["acme"]})), 403),
        ("wildcard for a claim", changed("sub", json!("*")), 403),
    ] {
        let caller = replica.caller(&token);
        for request in [
            caller.file(Method::GET, "/plan"),
            caller.file(Method::PUT, "/plan").body("changed"),
            caller.tool_request("delete", json!({"file_path": "/plan"})),
        ] {
            let response = request.send().await?;
            assert_eq!(response.status(), expected, "{what}");
            assert_eq!(response.headers().contains_key("www-authenticate"), expected == 401);
            let text = response.text().await?;
            assert!(!text.contains("the plan"), "{what}");
            assert_eq!(text.contains("has expired"), what.starts_with("expired"), "{what}");
        }
    }
    let listed = replica.caller(&changed("aud", json!(["other", "agentfs"])));
    assert_eq!(listed.get("/plan").await.unwrap(), "the plan");
    assert_eq!(replica.caller(&bobs).get("/plan").await, Err(404));
    assert_eq!(replica.caller(&changed("org", json!({"id": 7}))).put("/a", "").await, 201);
    let listing = user.ok(&["store", "list", "sqlite:files.db"]);
    assert!(listing.ends_with("0  7 ann\n        1              8  acme ann\n"), "{listing}");
    Ok(())
}

async fn q1_rsa_and_ed25519_keys_serve_only_their_own_algorithm(_: String) -> Result<()> {
    let (rsa, edwards) = (RsaKeyPair::generate(KeySize::Rsa2048)?, Ed25519KeyPair::generate()?);
    let n = base64(rsa.public_key().modulus().big_endian_without_leading_zero());
    let keys = json!({"keys": [
        {"kty": "something new"},
        {"kty": "RSA", "kid": "r", "use": "sig", "alg": "RS256", "n": n, "e": "AQAB"},
        {"kty": "RSA", "kid": "for-encryption", "use": "enc", "n": n, "e": "AQAB"},
        {"kty": "OKP", "kid": "e", "crv": "Ed25519", "x": base64(edwards.public_key())},
    ]});
    let user = User::new().configured(&format!("{PRIVATE}{}", Issuer::table("keys.json")));
    std::fs::write(user.home.join("keys.json"), keys.to_string())?;
    let (replica, claims) = (Replica::start(&user), Issuer::claims("acme", "ann"));

    let by_rsa = |alg: &str, kid: &str| {
        jwt(&json!({"alg": alg, "kid": kid}), &claims, |message| {
            let (padding, mut signature) =
                (if alg == "RS256" { &RSA_PKCS1_SHA256 } else { &RSA_PSS_SHA256 }, vec![0; 256]);
            rsa.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
            signature
        })
    };
    let by_edwards =
        jwt(&json!({"alg": "EdDSA"}), &claims, |it| edwards.sign(it).as_ref().to_vec());
    for (token, expected) in [
        (by_rsa("RS256", "r"), 404),
        (by_edwards, 404),
        (by_rsa("PS256", "r"), 401),
        (by_rsa("RS256", "for-encryption"), 401),
    ] {
        assert_eq!(replica.caller(&token).get("/a").await, Err(expected));
    }
    Ok(())
}

async fn q1_keys_are_rotated_and_outlast_the_issuers_outage(_: String) -> Result<()> {
    let (old, new) = (Issuer::new("old"), Issuer::new("new"));
    let state = Arc::new((Mutex::new(json!({"keys": [old.jwk()]})), AtomicUsize::new(0)));
    let (published, fetches) = &*state;
    let served = state.clone();
    let jwks = axum::routing::get(async move || {
        served.1.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(300)).await;
        served.0.lock().unwrap().to_string()
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let table = Issuer::table(&format!("http://{}/", listener.local_addr()?));
    let provider =
        tokio::spawn(axum::serve(listener, axum::Router::new().route("/", jwks)).into_future());

    let replica = Replica::start(&User::new().configured(&format!("{PRIVATE}{table}")));
    let [by_old, by_new] =
        [&old, &new].map(|it| replica.caller(&it.token(&Issuer::claims("a", "b"))));
    assert_eq!(by_old.put("/a", "kept").await, 201);
    *published.lock().unwrap() = json!({"keys": [new.jwk()]});
    // A client that hangs up does not stop the fetch that it began.
    let hang_up = async || {
        let request = by_new.file(Method::GET, "/a").timeout(Duration::from_millis(100));
        request.send().await.ok().filter(|response| response.status() == 200)
    };
    until("the new key", hang_up).await;
    assert_eq!(fetches.load(SeqCst), 2, "each unknown key must not cost a fetch");

    *published.lock().unwrap() = json!("down for maintenance");
    let fetched_again = async || {
        assert_eq!(by_old.get("/a").await, Err(401));
        (fetches.load(SeqCst) > 2).then_some(())
    };
    until("another fetch", fetched_again).await;
    replica.logged("The last keys stay in use").await;
    assert_eq!(by_new.get("/a").await.unwrap(), "kept");
    provider.abort();
    Ok(())
}

async fn q1_the_key_file_is_out_of_a_tenants_reach(_: String) -> Result<()> {
    let (user, issuer) = (User::new(), Issuer::new("one"));
    let config = format!("backend = 'disk:.'\n[server]\nshared = ['/']\n{}", issuer.publish(&user));
    let replica = Replica::start(&user.configured(&config));
    let ann = replica.caller(&issuer.token(&Issuer::claims("acme", "ann")));
    assert_eq!((ann.put("/keys.json", "{}").await, ann.put("/other.json", "{}").await), (403, 201));
    Ok(())
}

async fn a_client_is_told_where_to_get_a_token(_: String) -> Result<()> {
    let (user, issuer) = (User::new(), Issuer::new("one"));
    let table = issuer.publish(&user);
    for url in [None, Some("https://files.example")] {
        let line = url.map(|url| format!("[server]\nurl = '{url}/'\n")).unwrap_or_default();
        let replica = Replica::start(&user.clone().configured(&format!("{PRIVATE}{line}{table}")));
        let (nobody, base) = (replica.caller(""), url.unwrap_or(&replica.url));
        let path = "/.well-known/oauth-protected-resource/mcp";
        let refused = nobody.tool_request("ls", json!({})).send().await?;
        let challenge = format!("Bearer resource_metadata=\"{base}{path}\"");
        assert_eq!(refused.headers()["www-authenticate"], challenge);
        let metadata: Value = nobody.request(Method::GET, path).send().await?.json().await?;
        assert_eq!(metadata["resource"], format!("{base}/mcp"));
        assert_eq!(metadata["authorization_servers"], json!(["https://id.example"]));
    }
    Ok(())
}

async fn q2_a_layout_that_would_mix_tenants_is_refused(_: String) -> Result<()> {
    let mount = |url: &str| format!("mounts = {{ '/m/' = '{url}' }}\n{TOKENS}");
    for (config, says) in [
        (mount("sqlite:a.db"), "shared = [\"/m/\"]"),
        (mount("sqlite:a.db?namespace=all"), "every tenant could change the files at /m/"),
        (format!("backend = 'disk:.'\n{TOKENS}"), "the files at /,"),
        (mount("sqlite:a.db?namespace={tenant}"), "uses {tenant}, and the vars of one"),
        (mount("sqlite:a.db?namespace={user}-{user}"), "two variables in one component"),
        ("backend = 'sqlite:a.db?namespace={user}'".into(), "no authentication is configured"),
        ("[[server.tokens]]\ntoken = 'hush'".into(), "token 1 has under 16"),
        (format!("{TOKENS}{TOKENS}"), "token 3 is the same"),
        ("[[server.tokens]]\ntoken = '${NOT_SET}'".into(), "no variable NOT_SET"),
        ("[[server.token]]\ntoken = 'hush'".into(), "unknown field `token`"),
        ("[server]\ntokens = ['hush']".into(), "server: "),
        (Issuer::table("missing.json"), "missing.json"),
        (Issuer::table("http://id.example/keys"), "must be https://"),
    ] {
        let ran = User::new().configured(&config).run(&["serve", "--listen", "127.0.0.1:0"]);
        assert!(ran.status == 2 && ran.stderr.contains(says), "{config}\n{ran:?}");
        assert!(!ran.stderr.contains("hush"), "{ran:?}");
    }
    for allowed in [mount("disk:.?read_only=true"), mount("disk:.") + "[server]\nshared = ['/m']"] {
        let replica = Replica::start(&User::new().made_by("echo hi > a").configured(&allowed));
        assert_eq!(replica.caller(ANN).get("/m/a").await.unwrap(), "hi\n");
    }
    Ok(())
}

async fn q3_no_foreign_page_gets_in_and_no_home_is_served(_: String) -> Result<()> {
    let replica = Replica::start(&User::new().with(&["--backend", "state:"]));
    for (name, value, expected) in [
        ("Origin", &replica.url[..], 200),
        ("Origin", "http://localhost:1", 403),
        ("Origin", "null", 403),
    ] {
        let caller = replica.caller(&replica.made_token);
        for request in [caller.file(Method::GET, "/"), caller.tool_request("ls", json!({}))] {
            assert_eq!(status(request.header(name, value)).await, expected, "{value}");
        }
    }

    let at_home = User::new();
    let ran = at_home.clone().env("HOME", at_home.project.to_str().unwrap()).run(&["serve"]);
    assert!(ran.status == 2 && ran.stderr.contains("home directory"), "{ran:?}");
    Ok(())
}

async fn q3_a_page_gets_in_only_from_an_allowed_origin(_: String) -> Result<()> {
    let config = format!("[server]\nallowed_origins = ['https://App.example/']\n{TOKENS}");
    let replica = Replica::start(&User::new().configured(&config));
    let preflight = |origin| {
        let request = replica.caller("").file(Method::OPTIONS, "/a").header("Origin", origin);
        request.header("Access-Control-Request-Method", "PUT").send()
    };
    let allowed = preflight("https://app.example").await?;
    assert_eq!(allowed.headers()["access-control-allow-origin"], "https://app.example");
    assert_eq!(preflight("https://other.example").await?.status(), 403);
    let put = |origin| status(replica.caller(ANN).file(Method::PUT, "/a").header("Origin", origin));
    assert_eq!((put("https://other.example").await, put("https://app.example").await), (403, 202));
    Ok(())
}
