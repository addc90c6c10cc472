/// The file systems that change only through this kernel: ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS,
/// F2FS and bcachefs. On any other, another machine or a FUSE server may write unheard.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0x794c_7630,
    0x2fc1_2fc1,
    0xf2f5_2010,
    0xca45_1a4e,
];

/// Whether inotify hears every change to the file system with this `f_type`.
pub fn is_local_disk(kind: u32) -> bool {
    LOCAL.contains(&kind)
}
