use penstock_budget::{Budget, Limits};
use serde_json::value::to_raw_value;

use super::*;

const HOUR: Duration = Duration::from_hours(1);
const ONE: TenantId = TenantId(0);
const MOMENT: Duration = Duration::from_millis(1);
const KIB: usize = 1 << 10;

/// A caller may store 100 KiB, and all together 400.
fn budget() -> Budget {
    Budget::new(Limits { total: usize::MAX, share: 600 * KIB, floor: 0 })
}

/// Each of `texts` becomes an item of 10 KiB.
fn stored(texts: impl IntoIterator<Item = usize>) -> Stored {
    let item = |number: usize| Item::new(to_raw_value(&format!("{number:10000}")).unwrap());
    let items = texts.into_iter().map(item).collect();
    Stored { response: to_raw_value(&()).unwrap(), items, first_output: 0 }
}

fn kept(store: &Store, caller: TenantId) -> Vec<usize> {
    (0..20).filter(|id| store.get(caller, &id.to_string()).is_some()).collect()
}

#[tokio::test]
async fn a_response_is_freed_when_its_time_is_up_though_nobody_asks() {
    let (store, share) = (Store::new(MOMENT), budget().share());
    assert!(store.open() && store.keep(ONE, &share, "0", stored([0])) && share.held() > 10_000);
    let freed = async {
        while share.held() > 0 {
            sleep(MOMENT).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), freed).await.unwrap();
}

#[test]
fn a_response_is_gone_at_its_time_whenever_the_sweep_comes() {
    let (store, share) = (Store::new(MOMENT), budget().share());
    assert!(store.keep(ONE, &share, "0", stored([0])));
    std::thread::sleep(MOMENT);
    assert!(store.get(ONE, "0").is_none());
}

#[test]
fn the_oldest_make_room_and_one_that_can_never_fit_displaces_none() {
    let (store, share) = (Store::new(HOUR), budget().share());
    assert!((0..12).all(|id| store.keep(ONE, &share, &id.to_string(), stored([id]))));
    assert!(!store.keep(ONE, &share, "12", stored(20..31)));
    assert_eq!(kept(&store, ONE), (3..12).collect::<Vec<_>>());
    assert!((90 * KIB..=100 * KIB).contains(&share.held()));
}

#[test]
fn the_turns_of_a_conversation_hold_its_items_once() {
    let (store, share) = (Store::new(HOUR), budget().share());
    assert!((0..8).all(|turn| store.keep(ONE, &share, &turn.to_string(), stored(0..=turn))));
    assert_eq!(kept(&store, ONE), (0..8).collect::<Vec<_>>());
    assert!((0..7).all(|turn| store.remove(ONE, &turn.to_string())));
    assert!(share.held() > 80_000 && store.get(ONE, "7").unwrap().items.len() == 8);
    assert!(store.remove(ONE, "7") && share.held() == 0);
}

#[test]
fn many_callers_have_equal_parts_of_the_whole() {
    let (store, budget) = (Store::new(HOUR), budget());
    for caller in (0..8).map(TenantId) {
        let share = budget.share();
        assert!((0..9).all(|id| store.keep(caller, &share, &id.to_string(), stored([id]))));
    }
    assert!((0..8).all(|caller| kept(&store, TenantId(caller)) == [5, 6, 7, 8]));
    assert!(budget.reserved() <= 400 * KIB);
}

#[test]
fn nothing_is_kept_that_the_callers_share_has_no_room_for() {
    let (store, share) = (Store::new(HOUR), budget().share());
    let mut busy = share.reservation();
    busy.try_grow(595 * KIB).unwrap();
    assert!(!store.keep(ONE, &share, "0", stored([0])) && kept(&store, ONE).is_empty());
}
