/// Implements `Debug` with only the named fields, for a type whose others hold a secret, a file's
/// content, or something that has no `Debug`.
#[doc(hidden)]
#[macro_export]
macro_rules! debug_only {
    ($type:ident { $($field:ident),* }) => {
        impl ::std::fmt::Debug for $type {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_struct(stringify!($type))
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    };
}
