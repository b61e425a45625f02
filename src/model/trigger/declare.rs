//! The macro behind `kinds.rs`. A trigger's JSON is flat, and its type in Rust is not: this makes
//! both from one declaration, so that they cannot disagree.

/// One option, for code that handles them all alike.
pub struct TriggerOption {
    pub name: &'static str,
    pub form: OptionForm,
}

/// How `func.yaml` writes an option's value.
#[derive(Clone, Copy)]
pub enum OptionForm {
    /// Without the space around it.
    Text,
    Verbatim,
    /// A list, or words with commas between them.
    Words,
    /// A list whose items may hold commas, or one such item.
    List,
    Count,
    Flag,
    /// As words, none of which may have a password.
    Users,
}

impl OptionForm {
    /// What an update sends to take the option off a trigger.
    pub fn clearing_value(self) -> serde_json::Value {
        match self {
            Self::Text | Self::Verbatim => "".into(),
            Self::Words | Self::List | Self::Users => Vec::<String>::new().into(),
            Self::Flag => false.into(),
            Self::Count => (-1).into(),
        }
    }
}

pub(super) fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An option's name, without the `r#` that a keyword has in Rust.
pub(super) const fn plain(identifier: &'static str) -> &'static str {
    match identifier.as_bytes() {
        [b'r', b'#', ..] => identifier.split_at(2).1,
        _ => identifier,
    }
}

macro_rules! declare_triggers {
    // `$name` is no `literal`, in which utoipa would not see the text.
    (
        kinds { $($kind:ident($name:tt, $options:ident { $($taken:ident),* }),)* }
        options { $(
            $(#[$meta:meta])*
            $option:ident: $held:ty {
                $(#[$input_meta:meta])*
                input: $input:ty, form: $form:ident, read: $read:expr, $(with: $old:ident,)?
            }
        )* }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
        pub enum TriggerKind {
            $(#[serde(rename = $name)] $kind,)*
        }

        impl TriggerKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            fn takes(self, option: &str) -> bool {
                match self { $(Self::$kind => false $(|| option == plain(stringify!($taken)))*,)* }
            }
        }

        /// A trigger's kind, with the options of that kind.
        #[derive(Clone, Debug, PartialEq)]
        pub enum TriggerOptions {
            $($kind($options),)*
        }

        impl TriggerOptions {
            pub const ALL: &[TriggerOption] =
                &[$(TriggerOption { name: plain(stringify!($option)), form: OptionForm::$form }),*];

            pub fn kind(&self) -> TriggerKind {
                match self { $(Self::$kind(_) => TriggerKind::$kind,)* }
            }
        }

        /// Each option's type, under the option's name.
        #[expect(non_camel_case_types)]
        mod types {
            use super::*;

            $(pub type $option = $held;)*
        }

        $(
            #[derive(Clone, Debug, Default, PartialEq)]
            pub struct $options {
                $(pub $taken: types::$taken,)*
            }
        )*

        // A trigger as it is stored and shown. Any type is read, since the server that a client
        // talks to may know more of them.
        #[derive(Clone, Serialize, Deserialize, ToSchema)]
        #[schema(as = Trigger)]
        pub struct TriggerJson {
            pub id: Id,
            pub name: String,
            pub app_id: Id,
            pub fn_id: Id,
            #[serde(rename = "type")]
            #[schema(value_type = TriggerKind)]
            pub kind: String,
            pub source: String,
            $(
                $(#[$meta])*
                #[serde(default, skip_serializing_if = "is_unset")]
                pub $option: $held,
            )*
            /// The revision that is called. With neither this nor `split`, it is the latest.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub revision: Option<u32>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub split: Vec<Share>,
            #[serde(default, skip_serializing_if = "Annotations::is_empty")]
            pub annotations: Annotations,
            pub created_at: Time,
            pub updated_at: Time,
        }

        /// A trigger to create, or the changes to one. What an update leaves out stays as it is.
        #[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
        pub struct TriggerInput {
            /// Not allowed on create. On update, it must be the id in the path.
            pub id: Option<String>,
            /// Required on create.
            #[schema(max_length = 255, example = "order")]
            pub name: Option<String>,
            /// Required on create, ignored on update.
            pub app_id: Option<String>,
            /// Required on create. Changing it drops `revision` and `split`, unless they are given.
            pub fn_id: Option<String>,
            /// Required on create, ignored on update: `http`, `cron`, `nats` or `watch`.
            #[serde(rename = "type")]
            #[schema(example = "http")]
            pub kind: Option<String>,
            /// Required on create. For `http`, a path, which may hold `{name}` and end in `{*name}` or `*`.
            /// For `cron`, an expression. For `nats`, a subject. For `watch`, a kind of object, such as `container`.
            #[schema(max_length = 2048, example = "/orders/{id}")]
            pub source: Option<String>,
            $($(#[$input_meta])* pub $option: Option<$input>,)*
            /// Pins a revision, in place of any split. 0 drops the pin.
            pub revision: Option<u32>,
            /// Shares calls between revisions, in place of any pin. An empty list drops the split.
            #[schema(max_items = 10)]
            pub split: Option<Vec<Share>>,
            pub annotations: Option<AnnotationsPatch>,
            #[schema(ignore)]
            pub created_at: Option<Time>,
            #[schema(ignore)]
            pub updated_at: Option<Time>,
        }

        impl From<Trigger> for TriggerJson {
            fn from(trigger: Trigger) -> Self {
                let Trigger {
                    id, name, app_id, fn_id, source, options, revision, split, annotations,
                    created_at, updated_at,
                } = trigger;
                let mut json = Self {
                    id, name, app_id, fn_id, source, revision, split, annotations,
                    created_at, updated_at,
                    kind: options.kind().name().to_owned(),
                    $($option: Default::default(),)*
                };
                match options {
                    $(TriggerOptions::$kind($options { $($taken),* }) => {
                        $(json.$taken = $taken;)*
                    })*
                }
                json
            }
        }

        impl TryFrom<TriggerJson> for Trigger {
            type Error = Refusal;

            fn try_from(json: TriggerJson) -> Result<Self, Refusal> {
                let kind: TriggerKind = json.kind.parse()?;
                $(if !is_unset(&json.$option) {
                    kind.check_takes(plain(stringify!($option)))?;
                })*
                let options = match kind {
                    $(TriggerKind::$kind => {
                        TriggerOptions::$kind($options { $($taken: json.$taken),* })
                    })*
                };
                let TriggerJson {
                    id, name, app_id, fn_id, source, revision, split, annotations,
                    created_at, updated_at, ..
                } = json;
                Ok(Self {
                    id, name, app_id, fn_id, source, options, revision, split, annotations,
                    created_at, updated_at,
                })
            }
        }

        impl TriggerKind {
            pub(super) fn without_options(self) -> TriggerOptions {
                match self { $(Self::$kind => TriggerOptions::$kind($options::default()),)* }
            }
        }

        impl TriggerJson {
            /// Sets the options that the input has, and leaves the others.
            pub(super) fn take_options(&mut self, input: &mut TriggerInput) -> Result<(), Refusal> {
                $(if let Some(given) = input.$option.take() {
                    self.$option = $read(given $(, &self.$old)?)?;
                })*
                Ok(())
            }
        }
    };
}
pub(super) use declare_triggers;
