//! Ceilings on the whole process tree.

use serde::{Deserialize, Serialize};

use crate::units::{Amount, Count, Cpus, Limit, Size, Time};

/// Declares the limits once, as a complete set and as changes to one.
macro_rules! limits {
    ($($(#[$doc:meta])* $name:ident: $unit:ty,)*) => {
        /// Every limit of a policy; `None` is no limit.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
        #[serde(from = "LimitChanges", into = "LimitChanges")]
        pub struct Limits {
            $($(#[$doc])* pub $name: Option<$unit>,)*
        }

        /// Limits on the whole process tree. "none" lifts one.
        #[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
        #[cfg_attr(any(test, feature = "schema"), derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields)]
        pub struct LimitChanges {
            $($(#[$doc])* pub $name: Option<Limit<$unit>>,)*
        }

        impl Limits {
            pub fn apply(&mut self, changes: LimitChanges) {
                $(self.$name = changes.$name.map_or(self.$name, |limit| limit.0);)*
            }

            /// Makes only the changes that lower a limit. Returns, as text, the limits that the
            /// others would have raised.
            pub fn tighten(&mut self, changes: LimitChanges, ram_bytes: u64) -> Vec<String> {
                let mut kept = Vec::new();
                $(match (self.$name, changes.$name) {
                    (_, None) => {}
                    (Some(most), Some(Limit(asked)))
                        if asked.is_none_or(|it| it.amount(ram_bytes) > most.amount(ram_bytes)) =>
                    {
                        kept.push(format!("{} = {most}", stringify!($name)));
                    }
                    (_, Some(Limit(asked))) => self.$name = asked,
                })*
                kept
            }
        }

        impl From<Limits> for LimitChanges {
            fn from(limits: Limits) -> Self {
                Self { $($name: Some(Limit(limits.$name)),)* }
            }
        }
    };
}

limits! {
    /// Memory, files in the scratch included, such as "256m" or "75%".
    memory: Size,
    /// Processes and threads at one time.
    tasks: Count,
    /// Share of the processor, where 1 is one core.
    cpus: Cpus,
    /// Processor time in all, such as "10s".
    cpu_time: Time,
    /// Time on the clock, such as "5m".
    timeout: Time,
    /// Size of the scratch: the working folder, home, /tmp and /dev/shm together.
    disk: Size,
    /// Size of any one file written.
    file_size: Size,
    /// Standard output and standard error together.
    output: Size,
}

impl From<LimitChanges> for Limits {
    fn from(changes: LimitChanges) -> Self {
        let mut limits = Self::default();
        limits.apply(changes);
        limits
    }
}
