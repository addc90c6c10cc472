//! A backend as a program's system calls need it: by path, blocking, and with error numbers. A FUSE
//! request and a call under the guard both end here.

pub(crate) mod blocking;
pub(crate) mod buffer;
mod conflict;
pub(crate) mod failure;
mod loaders;
mod stored;
pub(crate) mod tree;
