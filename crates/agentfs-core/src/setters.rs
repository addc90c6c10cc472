/// Gives an options struct one chainable setter for each listed field.
///
/// `field: Some(T)` sets an `Option<T>` field from a `T`.
macro_rules! setters {
    ($options:ident { $($field:ident: $($wrap:ident)?($value:ty)),* $(,)? }) => {
        impl $options {
            $(
                #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
                #[must_use]
                pub fn $field(mut self, $field: $value) -> Self {
                    self.$field = $($wrap)?($field.into());
                    self
                }
            )*
        }
    };
}

/// Gives an options struct that is `Default` its `new`.
macro_rules! new_is_default {
    ($($options:ident),*) => {$(
        impl $options {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }
        }
    )*};
}
