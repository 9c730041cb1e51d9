//! Who gets the next slot, and who is asked to give one up.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
};

use super::Demand;

/// Orders the changes of demand of all sessions. Lower is earlier.
pub(crate) type Ticket = u64;

pub(crate) struct Slots<K> {
    line: BTreeMap<Ticket, K>,
    waiting: HashMap<K, Ticket>,
    holders: HashMap<K, (Demand, Ticket)>,
    asked: HashSet<K>,
}

impl<K: Copy + Eq + Hash> Slots<K> {
    pub(crate) fn new() -> Self {
        Self {
            line: BTreeMap::new(),
            waiting: HashMap::new(),
            holders: HashMap::new(),
            asked: HashSet::new(),
        }
    }

    pub(crate) fn report(&mut self, session: K, demand: Demand, ticket: Ticket) {
        if let Some(ticket) = self.waiting.remove(&session) {
            self.line.remove(&ticket);
        }
        if let Demand::Nothing | Demand::Waiting = demand {
            self.holders.remove(&session);
            self.asked.remove(&session);
        } else {
            self.holders.insert(session, (demand, ticket));
        }
        if demand == Demand::Waiting {
            self.waiting.insert(session, ticket);
            self.line.insert(ticket, session);
        }
    }

    pub(crate) fn waiting(&self) -> usize {
        self.line.len()
    }

    /// Gives a free slot to the session that has waited longest.
    pub(crate) fn grant(&mut self) -> Option<K> {
        let (&ticket, &session) = self.line.first_key_value()?;
        self.report(session, Demand::Busy, ticket);
        Some(session)
    }

    /// The holders for whom it has changed whether their slot is wanted, and whether it now is.
    ///
    /// Idle ones go first, the longest idle first. If they are too few, every busy one is asked, since
    /// nobody knows which will reach the end of its turn first.
    pub(crate) fn changed_wishes(&mut self) -> Vec<(K, bool)> {
        if self.line.is_empty() {
            return self.asked.drain().map(|session| (session, false)).collect();
        }
        let holders = |wanted| self.holders.iter().filter(move |(_, (demand, _))| *demand == wanted);
        let needed = self.line.len().saturating_sub(holders(Demand::Leaving).count());
        let mut idle = Vec::from_iter(holders(Demand::Idle));
        idle.sort_unstable_by_key(|(_, (_, since))| since);
        let busy = holders(Demand::Busy).filter(|_| needed > idle.len());
        let asked =
            HashSet::from_iter(idle.iter().copied().take(needed).chain(busy).map(|(session, _)| *session));
        let changes = asked.symmetric_difference(&self.asked).map(|it| (*it, asked.contains(it))).collect();
        self.asked = asked;
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::{Demand::*, *};

    fn wishes(slots: &mut Slots<char>) -> Vec<(char, bool)> {
        let mut wishes = slots.changed_wishes();
        wishes.sort_unstable();
        wishes
    }

    #[test]
    fn slots_go_in_order_of_arrival() {
        let mut slots = Slots::new();
        for (session, demand, ticket) in
            [('b', Waiting, 2), ('a', Waiting, 1), ('c', Waiting, 3), ('b', Nothing, 4)]
        {
            slots.report(session, demand, ticket);
        }
        assert_eq!([slots.grant(), slots.grant(), slots.grant()], [Some('a'), Some('c'), None]);
    }

    #[test]
    fn no_more_holders_are_disturbed_than_are_needed() {
        let mut slots = Slots::new();
        for (session, demand, ticket) in [('a', Idle, 2), ('b', Idle, 1), ('c', Busy, 0), ('x', Waiting, 3)] {
            slots.report(session, demand, ticket);
        }
        assert_eq!(wishes(&mut slots), [('b', true)]);
        slots.report('b', Leaving, 4);
        slots.report('y', Waiting, 5);
        assert_eq!(wishes(&mut slots), [('a', true), ('b', false)]);
        slots.report('z', Waiting, 6);
        assert_eq!(wishes(&mut slots), [('c', true)]);
        for session in ['x', 'y', 'z'] {
            slots.report(session, Nothing, 7);
        }
        assert_eq!(wishes(&mut slots), [('a', false), ('c', false)]);
    }
}
