use std::{fmt, process::ExitCode, sync::Arc, time::Duration};

use agentfs_core::Backend;
use agentfs_kit::Namespace;
use futures::FutureExt;
use libtest_mimic::{Arguments, Completion, Trial};

use crate::{
    case::{Case, Need},
    cases,
    fixture::{Fixture, Opening, Scoped},
};

const CASE_TIMEOUT: Duration = Duration::from_secs(180);

/// A backend, or a `Result` with one. `Marker` only keeps the two implementations apart.
pub trait IntoBackend<Marker> {
    /// The backend, or why there is none.
    fn into_backend(self) -> Result<Arc<dyn Backend>, String>;
}

impl<B: Backend + 'static> IntoBackend<()> for B {
    fn into_backend(self) -> Result<Arc<dyn Backend>, String> {
        Ok(Arc::new(self))
    }
}

impl<B: Backend + 'static, E: fmt::Debug> IntoBackend<(E,)> for Result<B, E> {
    fn into_backend(self) -> Result<Arc<dyn Backend>, String> {
        self.map_err(|error| format!("the backend could not be made: {error:?}"))?.into_backend()
    }
}

/// Every case, on one kind of backend.
#[derive(Clone)]
pub struct Suite {
    name: String,
    /// Makes an empty backend for each case. An error says why there can be none.
    fresh: Result<Arc<dyn Fn() -> Opening + Send + Sync>, String>,
    scoped: Option<Scoped>,
}

impl Suite {
    /// `fresh` gives an empty backend that nothing else uses.
    pub fn new<M, F>(name: impl Into<String>, fresh: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoBackend<M>> + Send + 'static,
    {
        let fresh = move || {
            let backend = fresh();
            async { backend.await.into_backend() }.boxed()
        };
        Self { name: name.into(), fresh: Ok(Arc::new(fresh)), scoped: None }
    }

    /// A suite whose server is not there. Its cases are ignored, or fail if `CI` is set.
    pub fn unavailable(name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { name: name.into(), fresh: Err(reason.into()), scoped: None }
    }

    /// Adds the namespace cases. `scoped` gives a namespace's files, always from the same store.
    #[must_use]
    pub fn namespaces<M, F>(self, scoped: impl Fn(Namespace) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoBackend<M>> + Send + 'static,
    {
        let scoped = move |namespace| {
            let backend = scoped(namespace);
            async { backend.await.into_backend() }.boxed()
        };
        Self { scoped: Some(Arc::new(scoped)), ..self }
    }

    /// Runs every case on the current runtime, and gives the names of those that fail.
    pub async fn failures(&self) -> Vec<String> {
        let mut failures = Vec::new();
        for case in cases::all() {
            if self.run_case(case).await.is_err() {
                failures.push(case.title());
            }
        }
        failures
    }

    /// Gives the reason if the case was skipped.
    async fn run_case(&self, case: &'static Case) -> Result<Option<String>, String> {
        let backend = match &self.fresh {
            Ok(fresh) => fresh().await?,
            Err(reason) if std::env::var_os("CI").is_some() => return Err(reason.clone()),
            Err(reason) => return Ok(Some(reason.clone())),
        };
        let why_unmet = |need: Need| match need {
            Need::Has(it) if !backend.capabilities().has(it) => {
                Some(format!("it does not declare {it:?}"))
            }
            Need::Lacks(it) if backend.capabilities().has(it) => {
                Some(format!("it declares {it:?}"))
            }
            Need::Executor if backend.executor().is_none() => Some("it cannot execute".to_owned()),
            Need::Namespaces if self.scoped.is_none() => Some("it has no namespaces".to_owned()),
            _ => None,
        };
        if let Some(reason) = case.needs().find_map(why_unmet) {
            return Ok(Some(reason));
        }
        let task = tokio::spawn((case.run)(Fixture::new(backend, self.scoped.clone())));
        let stop = task.abort_handle();
        match tokio::time::timeout(CASE_TIMEOUT, task).await {
            Ok(Ok(outcome)) => {
                outcome.map(|()| None).map_err(|error| format!("{error} ({error:?})"))
            }
            Ok(Err(panic)) => Err(panic.to_string()),
            Err(_) => {
                stop.abort();
                Err(format!("it did not finish in {CASE_TIMEOUT:?}"))
            }
        }
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Runs suites as a test binary's `main`, with the usual filters and flags.
pub fn run(suites: impl IntoIterator<Item = Suite>) -> ExitCode {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    let runtime = Arc::new(runtime.unwrap());
    let mut trials = Vec::new();
    for suite in suites {
        for case in cases::all() {
            let suite = suite.clone();
            let runtime = runtime.clone();
            trials.push(Trial::ignorable_test(
                format!("{}::{}", suite.name, case.title()),
                move || {
                    let skipped = runtime.block_on(suite.run_case(case))?;
                    Ok(skipped.map_or(Completion::Completed, Completion::ignored_with))
                },
            ));
        }
    }
    let mut arguments = Arguments::from_args();
    // Many cases wait for a server or a timeout, so one for each core would leave cores idle.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert(cores + 1);
    libtest_mimic::run(&arguments, trials).exit_code()
}
