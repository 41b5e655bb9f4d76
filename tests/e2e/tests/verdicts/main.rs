//! The corpus: bad images that must be stopped, and good ones in troubled clusters that must not be blamed.
//! `make verdicts` runs it, as root.
//!
//! A module says where its cases come from. A model wrote and labelled them all.

mod harness;

/// What an operator met on the last release.
mod from_experience {
    mod bad;
    mod good;
}

/// Analogues of public reports on GitHub, each named in its comment.
mod from_reports {
    mod bad;
    mod good;
}

/// Found by reading the code.
mod from_the_code {
    mod good;
}

/// Thought up from the manual alone, with no sight of the code.
mod from_the_manual {
    mod bad;
    mod good;
}
