//! What a watcher hears.

pub(super) type WatchId = i32;

pub(super) struct Event {
    pub(super) watch: WatchId,
    /// With none, it is about the directory itself.
    pub(super) name: Option<Box<str>>,
    pub(super) is_new_name: bool,
    pub(super) is_of_attributes: bool,
}
