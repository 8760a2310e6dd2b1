// As much of NCCL as two replicas in one process need: sums and gathers.
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <map>

#include "devices.h"
#include "entry.h"
#include "log.h"
#include "memory.h"
#include "scheduler.h"

namespace {

// From nccl.h.
struct UniqueId {
  u64 words[16];
};
enum DataType { kInt32 = 2, kUint32, kInt64, kUint64, kFloat32 = 7, kFloat64 };
constexpr int kBytesOfType[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
constexpr int kSum = 0;

// One rank's part in a collective.
struct Part {
  u64 input, output;
  Stream* stream;
};
using Parts = std::map<int, Part>;  // by rank

struct Clique {
  size_t ranks;
  Parts arrived;
  u64 collectives = 0;
};

struct Communicator {
  Clique* clique;
  int rank;
};

auto& cliques = immortal<std::map<u64, Clique>>();
auto& all_arrived = immortal<std::condition_variable_any>();
u64 last_id;

void get_version(int* out) { *out = 22703; }
void get_unique_id(UniqueId* out) { *out = {++last_id}; }
void get_ranks(Communicator* communicator, int* out) { *out = communicator->clique->ranks; }
void get_rank(Communicator* communicator, int* out) { *out = communicator->rank; }
void get_async_error(Communicator*, int* out) { *out = 0; }

void create_communicator(Communicator** out, int ranks, UniqueId id, int rank) {
  cliques[id.words[0]].ranks = ranks;
  *out = new Communicator{&cliques[id.words[0]], rank};
}

void create_communicators(Communicator** out, int ranks) {
  UniqueId id;
  get_unique_id(&id);
  for (int rank = 0; rank < ranks; ++rank) create_communicator(out + rank, ranks, id, rank);
}

// Gives every rank the bytes that `combine` makes of all their inputs, once all streams are there.
// Unlike NCCL it blocks until the last rank calls, so each needs a thread of its own.
void collect(Communicator* communicator, Part part,
             std::function<std::string(const Parts&)> combine) {
  Clique& clique = *communicator->clique;
  note("collective", part.stream->device);
  clique.arrived[communicator->rank] = part;
  if (clique.arrived.size() < clique.ranks) {
    auto is_queued = [&, before = clique.collectives] { return clique.collectives > before; };
    if (!all_arrived.wait_for(driver_lock, std::chrono::minutes(1), is_queued)) {
      throw Fault("the other ranks did not call");
    }
    return;
  }
  Parts parts = std::move(clique.arrived);
  std::vector<Mark> ends;
  for (auto& [rank, other] : parts) ends.push_back(submit(*other.stream));
  auto work = [=] {
    std::string result = combine(parts);
    for (auto& [rank, other] : parts) memcpy(bytes_at(other.output), result.data(), result.size());
  };
  Mark combined = submit(*part.stream, work, ends);
  for (auto& [rank, other] : parts) submit(*other.stream, nullptr, {combined});
  ++clique.collectives;
  all_arrived.notify_all();
}

template <class T>
std::string sum(const Parts& parts, u64 count) {
  std::vector<T> total(count);
  for (auto& [rank, part] : parts) {
    for (u64 i = 0; i < count; ++i) total[i] += ((const T*)bytes_at(part.input))[i];
  }
  return {(const char*)total.data(), count * sizeof(T)};
}

void all_reduce(u64 input, u64 output, u64 count, int type, int operation,
                Communicator* communicator, Stream* stream) {
  static const std::map<int, decltype(&sum<float>)> kSums = {
      {kInt32, sum<u32>},  {kUint32, sum<u32>},    {kInt64, sum<u64>},
      {kUint64, sum<u64>}, {kFloat32, sum<float>}, {kFloat64, sum<double>}};
  if (operation != kSum || !kSums.contains(type)) throw Fault("this reduction is not implemented");
  collect(communicator, {input, output, &stream_of(stream)},
          [=](const Parts& parts) { return kSums.at(type)(parts, count); });
}

void all_gather(u64 input, u64 output, u64 count, int type, Communicator* communicator,
                Stream* stream) {
  collect(communicator, {input, output, &stream_of(stream)}, [=](const Parts& parts) {
    std::string joined;
    for (auto& [rank, part] : parts)
      joined.append(bytes_at(part.input), count * kBytesOfType[type]);
    return joined;
  });
}

}  // namespace

EXPORT(ncclGetVersion, get_version);
EXPORT(ncclGetUniqueId, get_unique_id);
EXPORT(ncclCommInitRank, create_communicator);
EXPORT(ncclCommInitRankConfig, create_communicator);
EXPORT(ncclCommInitAll, create_communicators);
EXPORT(ncclCommCount, get_ranks);
EXPORT(ncclCommUserRank, get_rank);
EXPORT(ncclCommGetAsyncError, get_async_error);
EXPORT(ncclCommDestroy, do_nothing);
EXPORT(ncclGroupStart, do_nothing);
EXPORT(ncclGroupEnd, do_nothing);
EXPORT(ncclAllReduce, all_reduce);
EXPORT(ncclAllGather, all_gather);
