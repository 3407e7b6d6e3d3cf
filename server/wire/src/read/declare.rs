//! One declaration gives a type, its reader and its schema.

/// A struct whose fields are those of a JSON object. `as "a" | "b"` gives a field other names, of
/// which the first that is given counts. A doc comment becomes the field's description.
macro_rules! object {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(<$inner:ident>)? {
            $($(#[doc = $help:literal])* $field:ident $(as $($key:literal)|+)?: $type:ty,)*
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $name $(<$inner>)? {
            $($(#[doc = $help])* pub $field: $type,)*
        }

        impl $(<$inner: $crate::read::Read>)? $crate::read::FromFields for $name $(<$inner>)? {
            fn from_fields(fields: &$crate::read::Fields) -> $crate::read::Reading<Self> {
                Ok(Self {$(
                    $field: $crate::read::Read::field(fields, object!(@names $field $($($key)+)?))?,
                )*})
            }
        }

        impl $(<$inner: $crate::read::Read>)? $crate::read::Read for $name $(<$inner>)? {
            fn read(json: $crate::read::Json) -> $crate::read::Reading<Self> {
                $crate::read::FromFields::from_fields(&json.fields()?)
            }

            fn schema() -> serde_json::Value {
                $crate::read::object_schema(vec![$((
                    object!(@names $field $($($key)+)?),
                    concat!($($help),*),
                    <$type as $crate::read::Read>::schema(),
                    <$type as $crate::read::Read>::absent().is_none(),
                )),*])
            }
        }
    };
    (@names $field:ident) => { &[stringify!($field)] };
    (@names $field:ident $($key:literal)+) => { &[$($key),+] };
}

/// An enum that is read from one of some words. `else` words the refusal of any other, from that
/// word and the list.
macro_rules! words {
    (
        $visibility:vis enum $name:ident { $($variant:ident = $($word:literal)|+,)+ }
        else $problem:expr
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name { $($variant,)+ }

        impl $crate::read::Read for $name {
            fn read(json: $crate::read::Json) -> $crate::read::Reading<Self> {
                let problem: fn(&str, &str) -> String = $problem;
                let known = || $crate::read::one_of(&[$($($word),+),+]);
                match &*json.string()? {
                    $($($word)|+ => Ok(Self::$variant),)+
                    other => $crate::read::refuse("", problem($crate::read::excerpt(other), &known())),
                }
            }

            fn schema() -> serde_json::Value {
                serde_json::json!({"enum": [$($($word),+),+]})
            }
        }
    };
}

pub(crate) use {object, words};
