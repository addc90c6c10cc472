//! What is shown of a vendor's words.

#![cfg(feature = "http")]

use agentfs_remote::http::fit_to_show;

#[test]
fn a_reason_loses_its_urls_and_whatever_it_repeats_of_a_key() {
    let said = "Bearer token 'sk-12345678' is bad.\nSee https://example.com/?key=1 for\tmore.";
    let shown = fit_to_show(said, &["Bearer sk-12345678".to_owned()]);
    assert_eq!(shown, "Bearer token … is bad. See … for more");
    let signed = "Credential=AKID1234/20260101/us-east-1/bedrock-agentcore".to_owned();
    let shown = fit_to_show("AKID1234 may not bedrock-agentcore:Start", &[signed]);
    assert_eq!(shown, "… may not bedrock-agentcore:Start");
}
