use std::{pin::Pin, sync::Arc};

use crate::Backend;

/// What an `async fn` of [`Backend`] returns.
#[doc(hidden)]
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Implements [`Backend`] for a type by passing every call to a backend that it holds, as in
/// `forward_backend!(Project, |this| this.files)`.
///
/// A last argument, `executor = expression`, gives the type an executor of its own.
#[macro_export]
macro_rules! forward_backend {
    ($type:ty, |$this:ident| $inner:expr $(, executor = $executor:expr)?) => {
        $crate::forward_backend!(@impl [] $type, |$this| $inner $(, executor = $executor)?);
    };
    (@impl $generics:tt $type:ty, |$this:ident| $inner:expr) => {
        $crate::forward_backend!(
            @impl $generics $type, |$this| $inner, executor = $crate::Backend::executor(&$inner)
        );
    };
    (@impl [$($generics:tt)*] $type:ty, |$this:ident| $inner:expr, executor = $executor:expr) => {
        // A method left out here would give every `Arc<dyn Backend>` the trait's default.
        #[deny(clippy::missing_trait_methods)]
        impl<$($generics)*> $crate::Backend for $type {
            $crate::forward_backend!(@calls $crate::Backend, |$this| $inner);
            $crate::forward_backend!(@plain |$this|
                capabilities() -> $crate::Capabilities = $crate::Backend::capabilities(&$inner);
                executor() -> Option<&dyn $crate::Executor> = $executor;
                mover() -> Option<&dyn $crate::Mover> = $crate::Backend::mover(&$inner);
                nodes() -> Option<&dyn $crate::Nodes> = $crate::Backend::nodes(&$inner);
                may_bypass(dir: &$crate::VirtualPath) -> bool = $crate::Backend::may_bypass(&$inner, dir);
            );
        }
    };
    (@plain |$this:ident| $($name:ident($($arg:ident: $type:ty)?) -> $answer:ty = $body:expr;)*) => {$(
        fn $name(&self $(, $arg: $type)?) -> $answer {
            let $this = self;
            $body
        }
    )*};
    // The async methods, each passed to its namesake in the trait `$to`.
    (@calls $to:path, |$this:ident| $inner:expr) => {
        $crate::forward_backend!(@async $to, |$this| $inner;
            stat<'p>(path: &'p $crate::VirtualPath, options: $crate::StatOptions) -> $crate::Result<$crate::Entry>;
            ls<'p>(path: &'p $crate::VirtualPath, options: $crate::LsOptions) -> $crate::Result<$crate::Listing>;
            read<'p>(path: &'p $crate::VirtualPath, options: $crate::ReadOptions) -> $crate::Result<$crate::ReadResult>;
            write<'p, 't>(path: &'p $crate::VirtualPath, text: &'t str, options: $crate::WriteOptions) -> $crate::Result<$crate::Written>;
            edit<'p>(path: &'p $crate::VirtualPath, options: $crate::EditOptions) -> $crate::Result<$crate::Edited>;
            delete<'p>(path: &'p $crate::VirtualPath, options: $crate::DeleteOptions) -> $crate::Result<$crate::Deleted>;
            glob<'p>(path: &'p $crate::VirtualPath, options: $crate::GlobOptions) -> $crate::Result<$crate::GlobResult>;
            grep<'p>(path: &'p $crate::VirtualPath, options: $crate::GrepOptions) -> $crate::Result<$crate::GrepResult>;
            upload<>(files: Vec<$crate::Upload>, options: $crate::UploadOptions) -> Vec<$crate::Result<$crate::Written>>;
            download<'p>(paths: &'p [$crate::VirtualPath], options: $crate::DownloadOptions) -> Vec<$crate::Result<$crate::Download>>;
            check<'p>(changes: &'p [$crate::Proposal], context: $crate::CallContext) -> Vec<$crate::Error>;
        );
    };
    // The inner future is returned as it is, where an `async fn` would box it a second time.
    (@async $to:path, |$this:ident| $inner:expr;
        $($name:ident<$($life:lifetime),*>($($arg:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        fn $name<'s: 'f, $($life: 'f,)* 'f>(&'s self, $($arg: $type),*) -> $crate::Pending<'f, $answer>
        where
            Self: 'f,
        {
            let $this = self;
            <_ as $to>::$name(&$inner, $($arg),*)
        }
    )*};
}

forward_backend!(@impl [T: Backend + ?Sized] Arc<T>, |this| **this);
forward_backend!(@impl [T: Backend + ?Sized] Box<T>, |this| **this);
