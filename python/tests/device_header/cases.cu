// Tests of ep4j_device.cuh on real groups, whose ranks are threads. test_device_header.py builds and runs them.
//
// usage: cases RANKS [KEY=VALUE | CASE]...
// The config applies to every case, and each case opens its own group. A case prints "passed CASE", or ends the
// process.
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <string>

#include "kernels.h"

#define EP4J(call) REQUIRE((call) == EP4J_OK, "%s: %s", #call, ep4j_error_message())

namespace {

using namespace std::chrono_literals;

int ranks;
pthread_barrier_t all_ranks;

void barrier() { pthread_barrier_wait(&all_ranks); }

struct Rank {
  int rank;
  Grid grid;
  ep4j_group* group = nullptr;
  ep4j_channels* channels = nullptr;

  int next() const { return (rank + 1) % ranks; }
  int previous() const { return (rank + ranks - 1) % ranks; }
  void step(Step body) { grid.launch<Block>(channels, body); }

  void expect(int failed_units, int rounds = 0) {
    const Tally& tally = grid.finish();
    REQUIRE(tally.failed_units == failed_units && tally.wrong_bytes == 0 && tally.rounds == rounds,
            "rank %d has %d failed units for %d, %d wrong bytes, and %d rounds for %d; check says: %s", rank,
            tally.failed_units.load(), failed_units, tally.wrong_bytes.load(), tally.rounds.load(), rounds,
            ep4j_check(group) == EP4J_OK ? "nothing" : ep4j_error_message());
  }

  void expect_group_failed(const std::string& text) {
    const ep4j_status status = ep4j_check(group);
    const std::string message = status == EP4J_OK ? "" : ep4j_error_message();
    REQUIRE(status == EP4J_ERROR_GROUP_FAILED && message.find(text) != std::string::npos,
            "rank %d has status %d and the message '%s', which should contain '%s'", rank, status, message.c_str(),
            text.c_str());
    if (rank == 0) std::printf("%s\n", message.c_str());
  }

  void expect_culprit(const char* kind, int culprit) {
    ep4j_fault fault{};
    fault.struct_size = sizeof fault;
    ep4j_get_fault(&fault);
    REQUIRE(std::strcmp(fault.kind, kind) == 0 && fault.culprit_count == 1 && fault.culprits[0] == culprit,
            "rank %d has a fault of kind '%s' with %d culprits: %s", rank, fault.kind, fault.culprit_count,
            ep4j_error_message());
  }
};

int32_t gather_between_threads(void* context, const void* mine, void* all, size_t bytes, double) {
  static const void* parts[16];
  parts[static_cast<Rank*>(context)->rank] = mine;
  barrier();
  for (int i = 0; i < ranks; ++i) std::memcpy(static_cast<char*>(all) + i * bytes, parts[i], bytes);
  barrier();
  return 0;
}

template <class Scope, int64_t kSliceBytes>
void all_gather(Rank& self) {
  constexpr int kRounds = 6;
  self.grid.replay<Scope>(self.channels, AllGather{kSliceBytes}, kRounds, barrier);
  self.expect(0, kRounds);
  EP4J(ep4j_check(self.group));
}

void flush(Rank& self) {
  self.grid.launch<Block>(self.channels, ReuseSource{});
  self.expect(0);
}

// Each of the put, the signal and the wait is made by the host in some rounds, and by a kernel in the others.
void with_host_calls(Rank& self) {
  constexpr int64_t kBytes = 5003;
  void* stream = self.grid.stream();
  for (int round = 0; round < 8; ++round) {
    const int64_t to = (round + 1) * kBytes;
    self.step({Step::kWrite, round * ranks + self.rank, 0, kBytes});
    if (round & 1) EP4J(ep4j_put(self.group, self.next(), to, 0, kBytes, stream));
    if (~round & 1) self.step({Step::kPut, self.next(), to, kBytes});
    if (round & 2) EP4J(ep4j_signal(self.group, self.next(), stream));
    if (~round & 2) self.step({Step::kSignal, self.next()});
    if (round & 4) EP4J(ep4j_wait(self.group, self.previous(), stream));
    if (~round & 4) self.step({Step::kWait, self.previous()});
    self.step({Step::kVerify, round * ranks + self.previous(), to, kBytes});
    if (~round & 1) EP4J(ep4j_flush(self.group, self.next(), stream));
    if (round & 1) self.step({Step::kFlush, self.next()});
  }
  self.expect(0);
  EP4J(ep4j_check(self.group));
}

// A wait that was long, and that ended, must leave nothing for the watchdog to take for a fault.
void late_peer(Rank& self) {
  if (self.rank == 0) std::this_thread::sleep_for(50ms);
  self.grid.launch<ep4j::Thread>(self.channels, AllGather{37});
  self.expect(0, 1);
  barrier();
  EP4J(ep4j_set_timeout(self.group, 0.01));
  std::this_thread::sleep_for(300ms);
  EP4J(ep4j_check(self.group));
}

void silent_peer(Rank& self) {
  const int silent = ranks - 1;
  EP4J(ep4j_set_timeout(self.group, 0.5));
  if (self.rank == silent) return;
  self.grid.launch<Warp>(self.channels, AllGather{37});
  self.expect(kUnits<Warp>);
  self.expect_group_failed("rank " + std::to_string(silent) + " did not take part");
  self.expect_culprit("STALLED", silent);
}

// Rank 0's kernel never waits, and ends all the same. The other ranks are waiting for each other, and for rank 0.
void abort_ends_kernels(Rank& self) {
  if (self.rank == 0) {
    std::thread other([&] {
      std::this_thread::sleep_for(50ms);
      EP4J(ep4j_abort(self.group, "enough"));
    });
    self.step({Step::kSignalForever, 0});
    other.join();
  } else {
    self.step({Step::kWait, self.previous()});
  }
  self.expect(1);
  self.expect_group_failed("enough");
  for (Step::Kind kind : {Step::kPut, Step::kSignal, Step::kWait, Step::kFlush}) self.step({kind, 0});
  self.expect(5);
}

// Closing frees the channels, so it has to wait for a kernel that the library has not launched.
void close_waits(Rank& self) {
  if (self.rank == 1) {
    std::this_thread::sleep_for(100ms);
    self.step({Step::kSignal, 0});
    self.expect(0);
  } else if (self.rank == 0) {
    self.step({Step::kWait, 1});
    EP4J(ep4j_close(self.group));
    self.expect(0);
  }
}

// Rank 0 makes a bad call. No window changes, and the other ranks learn the cause as they wait for rank 0.
std::function<void(Rank&)> bad_call(Step call, std::string text, bool change_layout = false) {
  constexpr int64_t kEdgeBytes = 4096;
  return [=](Rank& self) {
    for (int64_t edge : {int64_t{0}, kWindowBytes - kEdgeBytes}) self.step({Step::kWrite, self.rank, edge, kEdgeBytes});
    self.expect(0);
    barrier();
    if (self.rank == 0 && change_layout) self.step({Step::kChangeLayout});
    self.step(self.rank == 0 ? call : Step{Step::kWait, 0});
    self.expect(1);
    self.expect_group_failed("rank 0: in a kernel of the caller's, " + text);
    barrier();
    for (int64_t edge : {int64_t{0}, kWindowBytes - kEdgeBytes})
      self.step({Step::kVerify, self.rank, edge, kEdgeBytes});
    self.expect(1);
  };
}

std::map<std::string, std::function<void(Rank&)>> cases() {
  const std::string end = std::to_string(kWindowBytes - 7), leaves = " on rank 1 leaves the window of 4194304 bytes";
  return {
      {"all_gather_by_threads", all_gather<ep4j::Thread, 37>},
      {"all_gather_by_warps", all_gather<Warp, 2203>},
      {"all_gather_by_blocks", all_gather<Block, 20011>},
      {"flush", flush},
      {"with_host_calls", with_host_calls},
      {"late_peer", late_peer},
      {"silent_peer", silent_peer},
      {"abort", abort_ends_kernels},
      {"close_waits", close_waits},
      {"negative_peer", bad_call({Step::kSignal, -1}, "there is no channel to rank -1")},
      {"peer_past_the_last",
       bad_call({Step::kPut, ranks, 0, 8}, "there is no channel to rank " + std::to_string(ranks))},
      {"destination_past_the_end",
       bad_call({Step::kPut, 1, kWindowBytes - 7, 8}, "a put of 8 bytes from offset 0 to offset " + end + leaves)},
      {"source_past_the_end", bad_call({Step::kPut, 1, 0, 8, kWindowBytes - 7},
                                       "a put of 8 bytes from offset " + end + " to offset 0" + leaves)},
      {"negative_offset", bad_call({Step::kPut, 1, -1, 8}, "a put of 8 bytes from offset 0 to offset -1" + leaves)},
      {"negative_size", bad_call({Step::kPut, 1, 0, -1}, "a put of -1 bytes from offset 0 to offset 0" + leaves)},
      {"overflowing_size", bad_call({Step::kPut, 1, 8, INT64_MAX}, "a put of " + std::to_string(INT64_MAX) + " bytes")},
      {"overlap", bad_call({Step::kPut, 0, 7, 8}, "a put of 8 bytes from offset 0 to offset 7 on rank 0 overlaps")},
      {"other_layout", bad_call({Step::kPut, 1, 0, 8}, "ep4j_device.cuh has layout 1", true)},
  };
}

void run(Rank& self, const char* const* config, const std::function<void(Rank&)>& test) {
  ep4j_spec spec{};
  spec.struct_size = sizeof spec;
  spec.channel_bytes = kWindowBytes;
  spec.kernel_channels = 1;
  ep4j_options options{};
  options.struct_size = sizeof options;
  options.config = config;
  options.all_gather = gather_between_threads;
  options.context = &self;
  options.rank = self.rank;
  options.ranks = ranks;
  EP4J(ep4j_open(&spec, &options, &self.group));
  EP4J(ep4j_get_channels(self.group, &self.channels));
  ep4j_plan plan{};
  plan.struct_size = sizeof plan;
  EP4J(ep4j_get_plan(self.group, &plan));
  if (self.rank == 0) std::printf("%s\n", plan.summary);
  self.grid.reset();
  self.grid.finish();
  barrier();
  test(self);
  barrier();
  // A case has already checked the error that this may return.
  ep4j_free(self.group);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  ranks = std::atoi(argv[1]);
  pthread_barrier_init(&all_ranks, nullptr, ranks);
  std::vector<const char*> config{Grid::kDevice}, names;
  for (int i = 2; i < argc; ++i) (std::strchr(argv[i], '=') != nullptr ? config : names).push_back(argv[i]);
  config.push_back(nullptr);
  std::vector<Rank> all(ranks);
  for (const char* name : names) {
    const auto test = cases().at(name);
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> threads;
    for (int rank = 0; rank < ranks; ++rank) {
      all[rank].rank = rank;
      threads.emplace_back([&, rank] { run(all[rank], config.data(), test); });
    }
    for (std::thread& thread : threads) thread.join();
    std::printf("passed %s in %d ms\n", name, static_cast<int>((std::chrono::steady_clock::now() - start) / 1ms));
  }
}
