//! The pictures, as an XML parser sees them.

use roxmltree::Document;
use stowage::{
    Buffer, Bump,
    backends::Heap,
    plan::{Recorder, Solver, Trace},
};

use crate::{arena, layout, trace_of};

/// A rectangle's x, y, width and height, and the text that it shows on hover.
fn rectangles(svg: &str) -> Vec<([f64; 4], String)> {
    let document = Document::parse(svg).unwrap();
    let known = ["", "svg", "g", "path", "rect", "text", "tspan", "title"];
    assert!(document.descendants().all(|node| known.contains(&node.tag_name().name())));
    assert!(!svg.contains("NaN") && !svg.contains("inf"));
    let read = |node: roxmltree::Node<'_, '_>| {
        let numbers = ["x", "y", "width", "height"]
            .map(|name| node.attribute(name).unwrap().parse().unwrap());
        (numbers, node.first_child().unwrap().text().unwrap().to_owned())
    };
    document.descendants().filter(|node| node.has_tag_name("rect")).map(read).collect()
}

#[test]
fn time_goes_across_and_offsets_go_up() {
    let trace = trace_of(&[(10..30, 300, 1), (20..30, 100, 1)]);
    let svg = Solver::new().solve(&trace).unwrap().to_svg();
    let [([x, y, width, height], _), (upper, title)] = &rectangles(&svg)[..] else {
        panic!("{svg}")
    };
    assert_eq!(*upper, [x + width / 2.0, y - height / 3.0, width / 2.0, height / 3.0]);
    assert_eq!(title, "100 bytes at offset 300, from 20 to 30");
    assert!(svg.contains("The peak: 400 bytes are live at 20"));
}

#[test]
fn labels_stay_text() {
    let markup = "</title><script>alert('&amp;')</script>]]><!-- \"注意\" 🙂\r\n\t";
    let mut trace = Trace::new();
    trace.add(0..1, layout(1, 1), markup).unwrap();
    trace.add(1..2, layout(1, 1), "a\0b\x1b\u{ffff}").unwrap();
    for svg in [trace.to_svg(), Solver::new().solve(&trace).unwrap().to_svg()] {
        let rectangles = rectangles(&svg);
        assert!(rectangles[0].1.starts_with(markup));
        assert!(rectangles[1].1.starts_with(r"a\u{0}b\u{1b}\u{ffff}"));
    }
}

#[test]
fn a_recording_shows_the_fragmentation_of_its_allocator() {
    let recorder = Recorder::new(Bump::new(Heap::new(4096).unwrap()).unwrap());
    let mut latest = Buffer::<u8, _>::zeroed_in(100, &recorder).unwrap();
    for _ in 0..3 {
        latest = Buffer::zeroed_in(latest.len(), &recorder).unwrap();
    }
    let svg = recorder.trace().to_svg();
    assert!(svg.contains("As allocated: 400 B for 4 buffers") && svg.contains("2.000 times"));
    assert!(rectangles(&svg)[3].1.starts_with("100 bytes at offset 300"));
}

#[test]
fn addresses_far_apart_are_drawn_together() {
    let bump = Bump::new(Heap::new(4 << 20).unwrap()).unwrap();
    let recorder = Recorder::new(&bump);
    let _low = Buffer::<u8, _>::zeroed_in(100, &recorder).unwrap();
    let _unrecorded = stowage::Vec::<u8, _>::with_capacity_in(3 << 20, &bump);
    let _high = Buffer::<u8, _>::zeroed_in(100, &recorder).unwrap();
    assert!(recorder.trace().to_svg().contains("less the gaps between mappings: 200 B"));
}

#[test]
fn empty_and_extreme_traces_are_drawn() {
    let largest = isize::MAX as usize - 8;
    for rows in [&[][..], &[(0..1, 0, 1)], &[(u64::MAX - 1..u64::MAX, largest, 1), (0..1, 1, 1)]] {
        let trace = trace_of(rows);
        assert_eq!(rectangles(&trace.to_svg()).len(), rows.len());
        assert_eq!(rectangles(&Solver::new().solve(&trace).unwrap().to_svg()).len(), rows.len());
    }
}

#[test]
fn a_recording_shows_each_size_that_a_block_had() {
    let recorder = Recorder::new(arena());
    let mut list = stowage::Vec::<u16, _>::with_capacity_in(10, &recorder);
    list.reserve_exact(50);
    [20, 15, 1].into_iter().for_each(|len| list.shrink_to(len));
    let rectangles = rectangles(&recorder.trace().to_svg());
    let sizes = rectangles.iter().map(|(_, title)| title.split(' ').next().unwrap());
    assert_eq!(sizes.collect::<Vec<_>>(), ["20", "100", "40", "30", "2"]);
}
