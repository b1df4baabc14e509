//! The passes, and the set of them that is switched on.
//!
//! Invariant: any set of passes gives a correct graph.

use std::fmt;
use std::str::FromStr;

macro_rules! passes {
    ($($pass:ident $name:literal $summary:literal;)*) => {
        /// A part of the optimizer that can be switched off.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Pass {
            $(#[doc = $summary] $pass,)*
        }

        impl Pass {
            /// Every pass. Each one builds mostly on those before it.
            pub const ALL: &[Pass] = &[$(Pass::$pass,)*];

            /// The name that switches it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Pass::$pass => $name,)*
                }
            }

            /// What it does, in one sentence.
            pub fn summary(self) -> &'static str {
                match self {
                    $(Pass::$pass => $summary,)*
                }
            }
        }
    };
}

passes! {
    Dce "dce" "Removes operations and block parameters that nothing uses.";
    Fold "fold" "Computes operations and pure calls whose arguments are constants.";
    Guards "guards" "Removes guards that earlier ones imply.";
    Boxes "boxes" "Keeps a dynamic value of known tag as its bare payload.";
    Cse "cse" "Shares the results of equal pure operations, calls and immutable loads.";
    Ranges "ranges" "Tracks the range and the known bits of each integer.";
    Algebra "algebra" "Simplifies arithmetic by its identities.";
    Division "division" "Replaces divisions by multiplications and shifts.";
    Heap "heap" "Removes loads and stores of values that are known to be in place.";
    Virtuals "virtuals" "Allocates an object only where it escapes.";
    Strings "strings" "Builds a concatenation or a slice only where it escapes.";
    Stores "stores" "Delays stores, and drops those that are overwritten.";
    Strengthen "strengthen" "Merges a guard into a weaker one before it.";
    Joins "joins" "Keeps what holds on every edge into a block or a loop.";
    Hoist "hoist" "Tests ahead of a loop what its guards would test in every iteration.";
    Peel "peel" "Peels off a loop's first iteration, which takes the invariant work.";
    Thread "thread" "Sends an edge straight to the bridge that it is bound to take.";
    Versions "versions" "Copies a block for edges that differ in their virtual objects.";
    Signatures "signatures" "Passes payloads and fields in a function's calls of itself and of other units.";
    Families "families" "Replaces a block parameter that only ever holds one value.";
    Memo "memo" "Looks up the result of a call that has few possible arguments.";
    Binding "binding" "Computes once what is the same throughout a loop or a recursion.";
    Lifetimes "lifetimes" "Lets a loop reuse an object that must exist but never escapes.";
    Select "select" "Chooses between two integers without a branch.";
    Strips "strips" "Runs a counted loop in strips that test no bounds and do not poll.";
    Vectorize "vectorize" "Runs the strips of an element-wise loop on vectors.";
    Slots "slots" "Lets the variables that exits save share the slots of a frame.";
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The passes to run. The default is all of them.
///
/// The text form is a list, separated by commas, of `all`, `none`, `NAME` and `-NAME`. It is read
/// from left to right. A list that opens with `-NAME` starts from all passes, any other from none.
///
/// ```
/// use moonwake_optimizer::{Options, Pass};
///
/// let options: Options = "-virtuals,-heap".parse().unwrap();
/// assert_eq!(options, Options::default().without(Pass::Virtuals).without(Pass::Heap));
/// assert_eq!("fold".parse(), Ok(Options::none().with(Pass::Fold)));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    passes: u32,
    has_plain_strings: bool,
}

impl Options {
    /// No pass at all.
    pub fn none() -> Options {
        Options { passes: 0, has_plain_strings: false }
    }

    /// Also runs `pass`.
    #[must_use]
    pub fn with(self, pass: Pass) -> Options {
        Options { passes: self.passes | 1 << pass as u32, ..self }
    }

    /// Does not run `pass`.
    #[must_use]
    pub fn without(self, pass: Pass) -> Options {
        Options { passes: self.passes & !(1 << pass as u32), ..self }
    }

    /// For a guest whose strings are *plain*: any new array of their type is one, and none is
    /// interned. The optimizer may then fill such an array in place of a call with the role `concat`.
    #[must_use]
    pub fn with_plain_strings(self) -> Options {
        Options { has_plain_strings: true, ..self }
    }

    pub(crate) fn has_plain_strings(&self) -> bool {
        self.has_plain_strings
    }

    pub(crate) fn has_no_pass(&self) -> bool {
        self.passes == 0
    }

    /// Whether `pass` runs.
    pub fn has(&self, pass: Pass) -> bool {
        self.passes & 1 << pass as u32 != 0
    }

    /// Each pass that runs, with the options that run it and those before it.
    /// Optimizing with each in turn shows what every pass adds.
    pub fn steps(&self) -> impl Iterator<Item = (Pass, Options)> {
        let none = Options { passes: 0, ..*self };
        Pass::ALL.iter().filter(|&&pass| self.has(pass)).scan(none, |so_far, &pass| {
            *so_far = so_far.clone().with(pass);
            Some((pass, so_far.clone()))
        })
    }
}

impl Default for Options {
    fn default() -> Options {
        Pass::ALL.iter().copied().fold(Options::none(), Options::with)
    }
}

/// A name that is no pass. Its message lists the passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownPass(String);

impl fmt::Display for UnknownPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = Pass::ALL.iter().map(|pass| pass.name()).collect();
        write!(f, "unknown pass '{}' (the passes are {})", self.0, names.join(", "))
    }
}

impl std::error::Error for UnknownPass {}

impl FromStr for Pass {
    type Err = UnknownPass;

    fn from_str(name: &str) -> Result<Pass, UnknownPass> {
        let found = Pass::ALL.iter().find(|pass| pass.name() == name);
        found.copied().ok_or_else(|| UnknownPass(name.to_owned()))
    }
}

impl FromStr for Options {
    type Err = UnknownPass;

    fn from_str(text: &str) -> Result<Options, UnknownPass> {
        let start = if text.trim().starts_with('-') { Options::default() } else { Options::none() };
        text.split(',').map(str::trim).try_fold(start, |options, item| {
            Ok(match (item, item.strip_prefix('-')) {
                ("all", _) => Options::default(),
                ("none", _) => Options::none(),
                (_, Some(name)) => options.without(name.parse()?),
                (name, None) => options.with(name.parse()?),
            })
        })
    }
}
