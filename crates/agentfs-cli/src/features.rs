//! Which of Cargo's features this build has, and how to get one that it lacks.

use agentfs_config::MissingFeature;

/// Each feature, with whether it is on.
const ALL: [(&str, bool); 12] = [
    ("local", cfg!(feature = "local")),
    ("serve", cfg!(feature = "serve")),
    ("documents", cfg!(feature = "documents")),
    ("postgres", cfg!(feature = "postgres")),
    ("redis", cfg!(feature = "redis")),
    ("s3", cfg!(feature = "s3")),
    ("gcs", cfg!(feature = "gcs")),
    ("azure", cfg!(feature = "azure")),
    ("e2b", cfg!(feature = "e2b")),
    ("daytona", cfg!(feature = "daytona")),
    ("agentcore", cfg!(feature = "agentcore")),
    ("langsmith", cfg!(feature = "langsmith")),
];

pub(crate) fn present() -> Vec<&'static str> {
    ALL.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| *name).collect()
}

pub(crate) fn absent() -> Vec<&'static str> {
    ALL.iter().filter(|(_, is_on)| !is_on).map(|(name, _)| *name).collect()
}

/// An install replaces the whole binary, so the command names the features that it has already too.
pub(crate) fn how_to_add(feature: &str) -> String {
    let mut features = present();
    features.push(feature);
    format!(
        "To add it, run this in a checkout of agentfs: cargo install --locked --path \
         crates/agentfs-cli --no-default-features --features {}",
        features.join(",")
    )
}

/// What to do about an error, if a feature would mend it.
pub(crate) fn advice_for(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    let mut causes = std::iter::successors(Some(error), |cause| cause.source());
    let MissingFeature(feature) = causes.find_map(|cause| cause.downcast_ref())?;
    Some(match *feature {
        "exec" | "docker" => how_to_add("local"),
        feature => how_to_add(feature),
    })
}

#[cfg(test)]
mod tests {
    use agentfs_core::{Error, ErrorKind};

    use super::*;

    #[test]
    fn every_feature_of_the_manifest_is_known() {
        let manifest = include_str!("../Cargo.toml");
        let (_, table) = manifest.split_once("[features]\n").unwrap();
        let lines = table.lines().take_while(|line| !line.is_empty());
        let names: Vec<_> = lines.filter_map(|line| Some(line.split_once(" = ")?.0)).collect();
        assert_eq!(names[..2], ["default", "full"]);
        assert_eq!(names[2..], ALL.map(|(name, _)| name));
    }

    #[test]
    fn advice_is_found_beneath_other_errors() {
        let within = |cause| Error::new(ErrorKind::InvalidConfig, "backend").with_source(cause);
        let missing = within(MissingFeature("docker").needed_by("docker:"));
        assert!(advice_for(&missing).unwrap().ends_with("local"));
        assert_eq!(advice_for(&within(Error::new(ErrorKind::Other, "another"))), None);
    }
}
