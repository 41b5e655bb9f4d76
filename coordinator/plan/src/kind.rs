//! Whether a slot is open or a ticket. Nothing else decides that.

use rollout_api::NodeView;

use crate::offer::Offer;
use crate::roster::Roster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Any member may take it, and it comes free again by itself. So a plain rollout finishes without
    /// the coordinator.
    Open,
    /// For the one node that it names, and for one turn.
    Ticket,
}

/// What a slot is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// A free slot for the next worker.
    Workers,
    /// The free slot of the control plane.
    ControlPlane,
    /// A slot that this node holds. If it is open, it is on offer again at the release.
    HeldBy(&'a NodeView),
    /// A slot that is offered again to a holder that has failed.
    Reoffer,
}

pub fn of(roster: &Roster, offer: &Offer, purpose: Purpose) -> Kind {
    let is_ticket = match purpose {
        Purpose::ControlPlane | Purpose::Reoffer => true,
        Purpose::Workers => must_see_each_turn(roster, offer) || must_choose_the_node(offer),
        Purpose::HeldBy(holder) => {
            must_see_each_turn(roster, offer)
                || must_choose_the_node(offer)
                || leaves_no_room(roster, offer, holder)
        }
    };
    if is_ticket { Kind::Ticket } else { Kind::Open }
}

/// Whether the coordinator has to count, or to ask, before each turn.
fn must_see_each_turn(roster: &Roster, offer: &Offer) -> bool {
    roster
        .pool
        .is_some_and(|pool| pool.step().is_some() || !pool.gates().is_empty())
        || offer.terms.shared_limit.is_some()
}

/// Whether some member must not take the slot, and could not tell by itself.
fn must_choose_the_node(offer: &Offer) -> bool {
    offer.control_plane.goes_first
        || offer.queue.group_wait.is_some()
        || !offer.queue.on_doubted_image.is_empty()
        || !offer.queue.too_old.is_empty()
        || offer.reserved_for.is_some()
        || offer.is_for_away_nodes
}

/// Whether no other node could have the slot when `holder` is through.
fn leaves_no_room(roster: &Roster, offer: &Offer, holder: &NodeView) -> bool {
    let is_one_too_many =
        !offer.capacity.away.is_empty() && roster.held.len() > offer.capacity.slots;
    let will_stay_away = holder.is_cordoned_by_others()
        && roster
            .settings()
            .is_some_and(|settings| settings.rules.count_not_ready);
    offer.is_held_back || is_one_too_many || will_stay_away
}
