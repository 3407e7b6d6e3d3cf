// The driver's calls on streams, events and graphs.
#include "streams.h"

#include <chrono>
#include <deque>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "driver.h"
#include "threads.h"

struct Graph {
  Gpu* gpu;
  std::vector<std::function<void()>> nodes;
};
// It is shared with its launches, which may outlive the handle.
using Executable = std::shared_ptr<const Graph>;

struct Capture {
  Graph graph;
  std::thread::id thread;
  bool is_global, has_failed;
};

struct Stream {
  Gpu* gpu;
  std::deque<std::function<void()>> queue;
  size_t done = 0;
  // The most work that a query has asked about.
  size_t queried = 0;
  std::unique_ptr<Capture> capture;

  size_t submitted() const { return done + queue.size(); }

  void run_until(size_t count) {
    for (; done < count; done++) {
      queue.front()();
      queue.pop_front();
    }
  }
};

namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  bool is_timed;
  Stream* stream;
  size_t count;
  std::shared_ptr<Clock::time_point> time;

  void reach() const {
    if (stream) stream->run_until(count);
  }
};

// Streams are kept, since an event may outlive one.
auto& streams = *new std::deque<Stream>;
auto& captures = *new std::set<Capture*>;

int fault_in_wait() { return fault() == OUT_OF_MEMORY ? OK : fault(); }

void check_current(Stream* stream) {
  if (!stream) misuse("the default stream is not emulated");
  if (stream->gpu != current) misuse("a stream is used while its context is not current");
}

bool breaks_own_capture(Stream* stream) { return stream->capture && (stream->capture->has_failed = true); }

int wait(Stream* stream, size_t count) {
  if (breaks_a_capture()) return STREAM_CAPTURE_UNSUPPORTED;
  if (stream) stream->run_until(count);
  return fault_in_wait();
}

// Work is never done when it is first asked about, and always is at the second time.
int query(Stream* stream, size_t count) {
  if (stream && count > stream->done && count > stream->queried) {
    if (breaks_a_capture()) return STREAM_CAPTURE_UNSUPPORTED;
    stream->queried = count;
    return fault_in_wait() ?: NOT_READY;
  }
  return wait(stream, count);
}

}  // namespace

bool is_capturing(const Stream* stream) { return stream && stream->capture; }

int enqueue(Stream* stream, std::function<void()> work) {
  check_current(stream);
  if (!stream->capture) return stream->queue.push_back(std::move(work)), OK;
  stream->capture->graph.nodes.push_back(std::move(work));
  return stream->capture->has_failed ? STREAM_CAPTURE_INVALIDATED : OK;
}

bool breaks_a_capture() {
  bool breaks = false;
  for (Capture* capture : captures) {
    if (capture->is_global || capture->thread == std::this_thread::get_id()) breaks = capture->has_failed = true;
  }
  return breaks;
}

CALL(cuStreamCreate, (Stream** stream, unsigned), *stream = &streams.emplace_back(current))
CALL(cuStreamDestroy_v2, (Stream* stream), {
  captures.erase(stream->capture.get());
  stream->run_until(stream->submitted());
})
CALL(cuStreamSynchronize, (Stream* stream),
     return breaks_own_capture(stream) ? STREAM_CAPTURE_UNSUPPORTED : wait(stream, stream->submitted()))
CALL(cuStreamQuery, (Stream* stream),
     return breaks_own_capture(stream) ? STREAM_CAPTURE_UNSUPPORTED : query(stream, stream->submitted()))
CALL(cuStreamWaitEvent, (Stream* stream, Event* event, unsigned), {
  if (breaks_own_capture(stream)) return STREAM_CAPTURE_UNSUPPORTED;
  enqueue(stream, [as_of_now = *event] { as_of_now.reach(); });
})

CALL(cuEventCreate, (Event** event, unsigned flags), {
  constexpr unsigned BLOCKING_SYNC = 1, DISABLE_TIMING = 2;
  if (flags & ~(BLOCKING_SYNC | DISABLE_TIMING)) return INVALID_VALUE;
  *event = new Event{!(flags & DISABLE_TIMING)};
})
CALL(cuEventDestroy_v2, (Event* event), delete event)
CALL(cuEventRecord, (Event* event, Stream* stream), {
  check_current(stream);
  if (stream->capture) misuse("an event within a capture is not emulated");
  if (event->is_timed) {
    event->time = std::make_shared<Clock::time_point>();
    enqueue(stream, [time = event->time] { *time = Clock::now(); });
  }
  event->stream = stream, event->count = stream->submitted();
})
CALL(cuEventQuery, (Event* event), return query(event->stream, event->count))
CALL(cuEventSynchronize, (Event* event), {
  int outcome = wait(event->stream, event->count);
  write_traffic();
  return outcome;
})
// It is the time that the CPU took.
CALL(cuEventElapsedTime, (float* milliseconds, Event* start, Event* end), {
  if (!start->time || !end->time) return INVALID_HANDLE;
  if (start->stream->done < start->count || end->stream->done < end->count) return NOT_READY;
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
})
extern "C" int cuEventElapsedTime_v2(float* milliseconds, Event* start, Event* end) {
  return cuEventElapsedTime(milliseconds, start, end);
}

// The relaxed mode is as strict here as the mode for one thread.
CALL(cuStreamBeginCapture_v2, (Stream* stream, int mode), {
  constexpr int GLOBAL = 0;
  check_current(stream);
  if (stream->capture) return ILLEGAL_STATE;
  stream->capture.reset(new Capture{{current}, std::this_thread::get_id(), mode == GLOBAL});
  captures.insert(stream->capture.get());
})
CALL(cuStreamEndCapture, (Stream* stream, Graph** graph), {
  std::unique_ptr<Capture> capture = std::move(stream->capture);
  if (!capture) return ILLEGAL_STATE;
  if (capture->thread != std::this_thread::get_id()) misuse("a capture ends on another thread");
  captures.erase(capture.get());
  *graph = capture->has_failed ? nullptr : new Graph(std::move(capture->graph));
  if (!*graph) return STREAM_CAPTURE_INVALIDATED;
})
CALL(cuGraphDestroy, (Graph* graph), delete graph)
CALL(cuGraphInstantiateWithFlags, (Executable** executable, Graph* graph, unsigned long long), {
  if (!graph) return INVALID_VALUE;
  static int made;
  if (const char* most = getenv("STAND_IN_GRAPHS"); most && made++ >= atoi(most)) return OUT_OF_MEMORY;
  *executable = new Executable(new Graph(*graph));
})
CALL(cuGraphExecDestroy, (Executable* executable), delete executable)
CALL(cuGraphUpload, (Executable*, Stream* stream), check_current(stream))
CALL(cuGraphLaunch, (Executable* executable, Stream* stream), {
  if (breaks_own_capture(stream)) return STREAM_CAPTURE_UNSUPPORTED;
  if ((*executable)->gpu != stream->gpu) misuse("a graph is launched on another GPU");
  return enqueue(stream, [graph = *executable] {
    traffic.graphs++;
    for (auto& node : graph->nodes) node();
  });
})
