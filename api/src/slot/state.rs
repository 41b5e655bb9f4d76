//! Where a slot is in its life.
//!
//! ```text
//!            take          commit               fail
//!  OnOffer ───────► Taken ───────► Committed ──────────► Degraded
//!     ▲                               │  ▲ commit            │ offered again
//!     ├─── release of an open slot ◄──┤  └─── StandingBy ◄───┘
//!   Ended ◄── release of a ticket ────┘
//! ```
//!
//! A slot can be released, or be marked as degraded, in any state that has a holder. In each of
//! those it can also be withdrawn, which lets its holder start no further reboot.

use super::Slot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It is free, and can be taken.
    OnOffer,
    /// It is free, and can never be taken again: a used ticket, or a slot that was withdrawn.
    Ended,
    /// Someone has removed its holder by hand, and left that one's marks or finalizer.
    Abandoned,
    /// Its holder drains.
    Taken,
    /// Its holder may reboot, or has.
    Committed,
    /// Its holder has failed or is late, and keeps it.
    Degraded,
    /// It was offered again to a holder that had failed, which has neither committed nor failed
    /// since.
    StandingBy,
}

impl Slot {
    pub fn state(&self) -> State {
        if self.holder.is_none() {
            self.state_without_holder()
        } else if self.degraded.is_some() {
            State::Degraded
        } else if self.committed.is_some() {
            State::Committed
        } else if self.reoffered {
            State::StandingBy
        } else {
            State::Taken
        }
    }

    fn state_without_holder(&self) -> State {
        let has_marks_of_a_turn =
            self.committed.is_some() || self.degraded.is_some() || self.reoffered;
        let has_other_marks = self.clock.is_some()
            || self.interrupted
            || !self.fails_elsewhere.is_empty()
            || self.refusal.is_some()
            || self.release_asked;
        if has_marks_of_a_turn || has_other_marks || self.protected {
            State::Abandoned
        } else if self.withdrawn.is_some() || self.terminating {
            State::Ended
        } else {
            State::OnOffer
        }
    }
}
