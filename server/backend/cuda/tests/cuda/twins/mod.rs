//! Tests of the stand-in itself: that it is right, and that it notices what it is there to notice.

mod driver;
mod faults;
mod layouts;
mod recordings;
mod rounding;
