//! The suite must be able to fail. Each backend here has one fault, which a case for the right rule
//! must catch. With no fault, it is a hand-written wrapper that knows nothing of moves.

use agentfs_conformance::Suite;
use agentfs_core::*;
use agentfs_kit::Namespace;
use agentfs_state::State;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    None,
    LosesAnEdit,
    AppendsTwice,
    DeletesByStringPrefix,
    DropsAPage,
    RewritesCrlf,
    IgnoresPreconditions,
    RepeatsVersions,
    IgnoresTheFilter,
    HidesTheCap,
    SkipsDotFiles,
    ReordersBatches,
    ListsMissingAsEmpty,
    FoldsCase,
    JoinsNamespaces,
}

#[derive(Debug)]
struct Broken(State, Fault);

#[async_trait]
impl Backend for Broken {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    async fn stat(&self, path: &VirtualPath, options: StatOptions) -> Result<Entry> {
        self.0.stat(path, options).await
    }

    async fn ls(&self, path: &VirtualPath, options: LsOptions) -> Result<Listing> {
        match (self.1, self.0.ls(path, options).await) {
            (Fault::ListsMissingAsEmpty, Err(_)) => Ok(Listing::new()),
            (Fault::DropsAPage, Ok(mut listing)) => {
                listing.entries.truncate(1000);
                Ok(listing)
            }
            (_, listing) => listing,
        }
    }

    async fn read(&self, path: &VirtualPath, options: ReadOptions) -> Result<ReadResult> {
        let folded = path.as_str().to_lowercase().parse()?;
        self.0.read(if self.1 == Fault::FoldsCase { &folded } else { path }, options).await
    }

    async fn write(
        &self,
        path: &VirtualPath,
        text: &str,
        mut options: WriteOptions,
    ) -> Result<Written> {
        let text = match self.1 {
            Fault::AppendsTwice if options.append => text.repeat(2),
            _ => text.to_owned(),
        };
        if self.1 == Fault::IgnoresPreconditions {
            options.precondition = Precondition::Any;
        }
        let mut written = self.0.write(path, &text, options).await?;
        if self.1 == Fault::RepeatsVersions {
            written.version = Version::new(written.size.to_string());
        }
        Ok(written)
    }

    async fn edit(&self, path: &VirtualPath, options: EditOptions) -> Result<Edited> {
        if self.1 == Fault::RewritesCrlf {
            self.0.write_text(path.as_str(), &self.0.read_text(path.as_str()).await?).await?;
        }
        if self.1 != Fault::LosesAnEdit {
            return self.0.edit(path, options).await;
        }
        let copy = self.0.fork();
        let edited = copy.edit(path, options).await?;
        tokio::task::yield_now().await;
        self.0.write_bytes(path.as_str(), copy.read_bytes(path.as_str()).await?).await?;
        Ok(edited)
    }

    async fn delete(&self, path: &VirtualPath, options: DeleteOptions) -> Result<Deleted> {
        let deleted = self.0.delete(path, options.clone()).await?;
        if self.1 == Fault::DeletesByStringPrefix {
            for file in self.0.find("*").await? {
                if file.path.as_str().starts_with(path.as_str()) {
                    self.0.delete(&file.path, options.clone()).await?;
                }
            }
        }
        Ok(deleted)
    }

    async fn glob(&self, path: &VirtualPath, options: GlobOptions) -> Result<GlobResult> {
        self.0.glob(path, options).await
    }

    async fn grep(&self, path: &VirtualPath, mut options: GrepOptions) -> Result<GrepResult> {
        match self.1 {
            Fault::IgnoresTheFilter => options.context = CallContext::new(),
            Fault::SkipsDotFiles => {
                options.glob = options.glob.or(Some("**/*".into()));
                options.skip_dot_names = true;
            }
            _ => {}
        }
        let mut found = self.0.grep(path, options).await?;
        found.gaps.capped &= self.1 != Fault::HidesTheCap;
        Ok(found)
    }

    async fn upload(&self, mut files: Vec<Upload>, options: UploadOptions) -> Vec<Result<Written>> {
        if self.1 == Fault::ReordersBatches {
            files.sort_by(|a, b| a.path.cmp(&b.path));
        }
        self.0.upload(files, options).await
    }

    async fn download(
        &self,
        paths: &[VirtualPath],
        options: DownloadOptions,
    ) -> Vec<Result<Download>> {
        self.0.download(paths, options).await
    }

    fn executor(&self) -> Option<&dyn Executor> {
        None
    }
}

async fn failures(fault: Fault) -> Vec<String> {
    let tenants = std::sync::Mutex::new(std::collections::HashMap::<String, State>::new());
    let scope = move |namespace: Namespace| {
        let key = match fault {
            Fault::JoinsNamespaces => namespace.components().join("."),
            _ => agentfs_kit::namespace_key(&namespace),
        };
        let state = tenants.lock().map(|mut tenants| tenants.entry(key).or_default().clone());
        std::future::ready(state.map_err(|_| "poisoned"))
    };
    let fresh = move || async move { Broken(State::new(), fault) };
    Suite::new("broken", fresh).namespaces(scope).failures().await
}

#[tokio::test]
async fn a_backend_with_no_fault_passes() {
    assert_eq!(failures(Fault::None).await, [""; 0]);
}

macro_rules! caught {
    ($($name:ident: $fault:ident by $rule:literal,)*) => {$(
        #[tokio::test]
        async fn $name() {
            let failures = failures(Fault::$fault).await;
            assert!(failures.iter().any(|case| case.contains($rule)), "{failures:?}");
        }
    )*};
}

caught! {
    a_lost_edit_is_caught: LosesAnEdit by "E4",
    a_repeated_append_is_caught: AppendsTwice by "E4",
    a_leaking_prefix_is_caught: DeletesByStringPrefix by "D1",
    a_dropped_page_is_caught: DropsAPage by "L1",
    rewritten_line_ends_are_caught: RewritesCrlf by "E2",
    an_ignored_precondition_is_caught: IgnoresPreconditions by "W3",
    a_repeated_version_is_caught: RepeatsVersions by "W3",
    an_ignored_filter_is_caught: IgnoresTheFilter by "A3",
    a_silent_cap_is_caught: HidesTheCap by "S3",
    skipped_dot_files_are_caught: SkipsDotFiles by "S2",
    a_reordered_batch_is_caught: ReordersBatches by "B1",
    a_missing_directory_shown_as_empty_is_caught: ListsMissingAsEmpty by "L1",
    folded_case_is_caught: FoldsCase by "P1",
    joined_namespaces_are_caught: JoinsNamespaces by "N2",
}
