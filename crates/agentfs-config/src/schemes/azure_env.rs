//! The variables that Azure's own command line and SDKs read, and `object_store` does not.

use agentfs_core::Result;
use agentfs_object_store::object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

use crate::error::invalid;

fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `object_store`'s own variables win, so that what worked with those alone still does.
pub(super) fn builder() -> Result<MicrosoftAzureBuilder> {
    let mut builder = MicrosoftAzureBuilder::from_env();
    let has = |builder: &MicrosoftAzureBuilder, key| builder.get_config_value(&key).is_some();
    if !has(&builder, AzureConfigKey::AccountName) {
        if let Some(text) = var("AZURE_STORAGE_CONNECTION_STRING") {
            return with_connection_string(builder, &text);
        }
        if let Some(account) = var("AZURE_STORAGE_ACCOUNT") {
            builder = builder.with_account(account);
        }
    }
    if !has(&builder, AzureConfigKey::AccessKey)
        && let Some(key) = var("AZURE_STORAGE_KEY")
    {
        builder = builder.with_access_key(key);
    }
    Ok(builder)
}

/// `text` is pairs of `Name=value`, with `;` between.
fn with_connection_string(
    mut builder: MicrosoftAzureBuilder,
    text: &str,
) -> Result<MicrosoftAzureBuilder> {
    let field = |wanted: &str| {
        let mut pairs = text.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    };
    if field("UseDevelopmentStorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(builder.with_use_emulator(true));
    }
    builder = match (field("AccountKey"), field("SharedAccessSignature")) {
        (Some(key), _) => builder.with_access_key(key),
        (None, Some(signature)) => builder.with_config(AzureConfigKey::SasKey, signature),
        (None, None) => {
            return Err(invalid(
                "AZURE_STORAGE_CONNECTION_STRING has no AccountKey or SharedAccessSignature",
            ));
        }
    };
    let endpoint = match (field("BlobEndpoint"), field("AccountName")) {
        (Some(endpoint), _) => endpoint.trim_end_matches('/').to_owned(),
        (None, Some(account)) => {
            let protocol = field("DefaultEndpointsProtocol").unwrap_or("https");
            let suffix = field("EndpointSuffix").unwrap_or("core.windows.net");
            format!("{protocol}://{account}.blob.{suffix}")
        }
        (None, None) => {
            return Err(invalid(
                "AZURE_STORAGE_CONNECTION_STRING has no AccountName or BlobEndpoint",
            ));
        }
    };
    // A string with a signature may name no account, which then goes into no request.
    let builder = builder.with_account(field("AccountName").unwrap_or("unnamed"));
    Ok(builder.with_allow_http(endpoint.starts_with("http://")).with_endpoint(endpoint))
}
