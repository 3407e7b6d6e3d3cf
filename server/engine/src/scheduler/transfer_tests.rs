use super::tests::{remove, sequence};
use super::*;

fn importer(name: u32, prompt: usize) -> Sequence<u32> {
    let mut sequence = sequence(name, prompt);
    sequence.import(Vec::new());
    sequence
}

fn exporter(name: u32, prompt: usize) -> Sequence<u32> {
    Sequence { export: Some(Export::default()), ..sequence(name, prompt) }
}

/// It moves 40 positions in a step, and has a stream that is at position 4.
fn with_stream(budget: usize, blocks: usize) -> Scheduler<u32> {
    let mut scheduler = Scheduler::new(4, budget, blocks);
    scheduler.transfer_units = 40;
    scheduler.add(sequence(1, 4));
    step(&mut scheduler);
    scheduler
}

/// Runs a step, and returns what it imported, computed, and exported to a sequence that still runs.
fn step(scheduler: &mut Scheduler<u32>) -> String {
    let step = scheduler.schedule();
    finish(scheduler, &step)
}

fn finish(scheduler: &mut Scheduler<u32>, Step { batch, turns, .. }: &Step) -> String {
    let imports = batch.imports.iter().map(|it| format!("in {:?}", it.range.positions));
    let mut parts: Vec<_> =
        imports.chain(turns.iter().map(|turn| format!("{:?}", turn.positions))).collect();
    let exports = batch.exports.iter().map(|it| format!("out {:?}", it.positions).into_bytes());
    scheduler.deliver_exports(exports, |_, kv| parts.push(String::from_utf8(kv).unwrap()));
    for turn in turns {
        let ends = scheduler.sequence_of(turn).is_some_and(|it| it.export.is_some());
        scheduler
            .record(turn, |name, _| if ends { Verdict::Stop } else { Verdict::Continue(*name) });
    }
    parts.join(", ")
}

#[test]
fn a_stream_gets_a_token_in_each_step_of_an_import_and_others_can_start() {
    let mut scheduler = with_stream(10, 16);
    scheduler.add(importer(2, 100));
    assert_eq!(step(&mut scheduler), "in 0..40, 4..5");
    scheduler.add(sequence(3, 5));
    assert_eq!(step(&mut scheduler), "in 40..80, 5..6, 0..5");
    assert_eq!(step(&mut scheduler), "in 80..99, 6..7, 99..100, 5..6");
}

#[test]
fn an_export_follows_its_prompt_and_the_last_row_waits_for_it() {
    let mut scheduler = with_stream(71, 16);
    scheduler.add(exporter(2, 130));
    assert_eq!(step(&mut scheduler), "4..5, 0..70, out 0..40");
    assert_eq!(step(&mut scheduler), "5..6, 70..129, out 40..80");
    assert_eq!(step(&mut scheduler), "6..7, out 80..120");
    assert_eq!(step(&mut scheduler), "7..8, 129..130, out 120..130");
    assert_eq!(scheduler.load().running, 1);
}

#[test]
fn tenants_share_the_positions_that_a_step_moves() {
    let mut scheduler = with_stream(10, 16);
    let mut other = importer(4, 100);
    other.tenant.id = TenantId(1);
    for sequence in [importer(2, 31), importer(3, 100), other] {
        scheduler.add(sequence);
    }
    assert_eq!(step(&mut scheduler), "in 0..20, in 0..20, 4..5");
    assert_eq!(step(&mut scheduler), "in 20..40, in 20..30, in 0..10, 5..6, 30..31");
}

#[test]
fn a_cancelled_import_leaves_only_what_arrived_and_lets_go_of_the_rest() {
    let mut scheduler = with_stream(100, 16);
    scheduler.add(importer(2, 100));
    step(&mut scheduler);
    remove(&mut scheduler, 2);
    assert!(scheduler.in_slot(1, TenantId(0)).unwrap().0.import.is_none());
    scheduler.add(sequence(2, 100));
    assert_eq!(step(&mut scheduler), "5..6, 40..100");
}

/// The stream needs a second block at position 32, and the newest sequence has all the others.
fn before_pressure(mover: Sequence<u32>) -> Scheduler<u32> {
    let mut scheduler = with_stream(100, 5);
    (4..30).for_each(|_| drop(step(&mut scheduler)));
    scheduler.add(mover);
    scheduler
}

#[test]
fn an_import_that_gave_way_goes_on_from_what_the_cache_kept() {
    let mut scheduler = before_pressure(importer(2, 128));
    assert_eq!(step(&mut scheduler), "in 0..40, 30..31");
    assert_eq!(step(&mut scheduler), "in 40..80, 31..32");
    assert_eq!(step(&mut scheduler), "32..33");
    remove(&mut scheduler, 1);
    assert_eq!(step(&mut scheduler), "in 80..120");
    assert_eq!(step(&mut scheduler), "in 120..127, 127..128");
}

#[test]
fn an_export_that_gave_way_repeats_what_was_in_flight_and_nothing_else() {
    let mut scheduler = before_pressure(exporter(2, 128));
    assert_eq!(step(&mut scheduler), "30..31, 0..96, out 0..40");
    let in_flight = scheduler.schedule();
    scheduler.record(&in_flight.turns[0], |name, _| Verdict::Continue(*name));
    assert_eq!(step(&mut scheduler), "32..33");
    scheduler.deliver_exports([Vec::new()].into_iter(), |_, _| panic!("it has no owner"));
    remove(&mut scheduler, 1);
    assert_eq!(step(&mut scheduler), "96..127, out 40..80");
}
