use super::*;
use crate::collector::horizon::Overlap;
use crate::collector::stamp::Kind;

const NOW: i64 = 1000;

fn entry((at, id): (i64, u8)) -> Entry {
    Entry { stamp: Stamp::Date(at), id: Id(vec![id]), tag: None }
}

fn entries(rows: &[(i64, u8)]) -> Vec<Entry> {
    rows.iter().copied().map(entry).collect()
}

/// Moves past these stamps and ids, and gives the code of any warning.
fn advance(
    position: &mut Position,
    rows: &[(i64, u8)],
    overlap: i64,
    remember: usize,
) -> Option<String> {
    let rules =
        HorizonRules { kind: Kind::Date, now: NOW, overlap: Overlap::Time(overlap), remember };
    position.advance(entries(rows), true, &rules).map(|warning| warning.code().to_owned())
}

fn start() -> Position {
    Position::at(Stamp::Date(0), false)
}

#[test]
fn the_floor_stays_below_the_newest_stamp_so_that_a_late_tie_still_comes() {
    let mut position = start();
    assert_eq!(advance(&mut position, &[(10, 1), (20, 2), (20, 3)], 0, 99), None);
    assert_eq!((&position.floor, &position.edge), (&Stamp::Date(10), &Edge::All));
    assert_eq!(position.seen, entries(&[(20, 2), (20, 3)]));
    assert!(position.will_scan()(&entry((20, 1))));
    assert!(!position.will_scan()(&entry((20, 2))));
}

#[test]
fn all_within_the_overlap_is_remembered_until_the_floor_passes_it() {
    let mut position = start();
    advance(&mut position, &[(10, 1), (25, 2), (30, 3)], 10, 99);
    assert_eq!(position.seen, entries(&[(25, 2), (30, 3)]));
    // The row at 25 has been deleted meanwhile.
    advance(&mut position, &[(30, 3), (50, 4)], 10, 99);
    assert_eq!((&position.floor, &position.seen), (&Stamp::Date(30), &entries(&[(50, 4)])));
}

#[test]
fn a_stamp_in_the_future_raises_no_floor() {
    let mut position = start();
    advance(&mut position, &[(10, 1), (20, 2), (NOW + 1, 3)], 0, 99);
    assert_eq!(position.floor, Stamp::Date(10));
    let warning = advance(&mut position, &[(NOW + 1, 3), (NOW + 2, 4)], 0, 1);
    assert_eq!(warning.as_deref(), Some("watermark_future"));
    assert_eq!(position.floor, Stamp::Date(10));
}

#[test]
fn too_many_ties_put_the_edge_among_them_but_never_between_twins() {
    let mut position = start();
    let warning = advance(&mut position, &[(10, 1), (10, 2), (10, 2), (10, 3)], 0, 2);
    assert_eq!(warning.as_deref(), Some("watermark_overflow"));
    assert_eq!(position.edge, Edge::UpTo(Id(vec![1])));
    assert_eq!(position.seen, entries(&[(10, 2), (10, 2), (10, 3)]));
    assert_eq!(Position::decode(&position.encode()).unwrap(), position);
}
