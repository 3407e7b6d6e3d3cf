// What the driver's other calls need of streams.
#pragma once
#include <functional>

struct Stream;
bool is_capturing(const Stream* stream);
int enqueue(Stream* stream, std::function<void()> work);
// Whether a capture forbids this thread to wait or allocate. If so, that capture has now failed.
bool breaks_a_capture();
