mod costs;
mod files;
mod recorded;
mod resizing;

#[global_allocator]
static ALLOCATOR: penstock_testkit::ThreadAllocations = penstock_testkit::ThreadAllocations;
