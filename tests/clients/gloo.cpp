// One of two ranks of allreduces through Gloo's ibverbs transport. It checks and reports each sum.
//
// usage: gloo-rank 0|1 DEVICE GID_INDEX STORE_DIRECTORY COUNT BYTES
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdlib>
#include <optional>
#include <string>

#include "endpoint.hpp"
#include "length_reader.hpp"
#include "progress.hpp"

namespace {

using Element = std::uint32_t;

Element term(Element rank, Element round, Element index) {
  return (index + 1) * (2 * round + rank + 1) * 0x9e3779b1U;
}

class Rank {
 public:
  explicit Rank(const std::vector<std::string>& arguments)
      : store_(arguments[3]),
        context_(std::make_shared<gloo::rendezvous::Context>(std::stoi(arguments[0]), 2)),
        values_(std::stoul(arguments[5]) / sizeof(Element)) {
    auto device = gloo::transport::ibverbs::CreateDevice(
        {.name = arguments[1], .port = 1, .index = std::stoi(arguments[2])});
    context_->connectFullMesh(store_, device);
    allreduce_.emplace(context_, std::vector{values_.data()}, static_cast<int>(values_.size()));
  }

  void reduce(Element round) {
    const auto rank = static_cast<Element>(context_->rank);
    for (Element index = 0; Element & value : values_) value = term(rank, round, index++);
    allreduce_->run();
    for (Element index = 0; const Element sum : values_) {
      if (sum != term(0, round, index) + term(1, round, index)) client::fail("each sum is right");
      ++index;
    }
    client::report_message(values_.size() * sizeof(Element));
  }

  // Gloo does not wait for its last send, which is lost if either rank leaves first.
  void await_peer() {
    store_.set("done-" + std::to_string(context_->rank), {'y'});
    store_.wait({"done-" + std::to_string(1 - context_->rank)});
  }

 private:
  gloo::rendezvous::FileStore store_;
  std::shared_ptr<gloo::rendezvous::Context> context_;
  std::vector<Element> values_;
  std::optional<gloo::AllreduceRingChunked<Element>> allreduce_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  client::expect(arguments.size() == 6, "the arguments are those at the top of gloo.cpp");
  std::optional<Rank> rank;
  client::beside_length_reader([&] {
    rank.emplace(arguments);
    for (Element round = 0; round < std::stoul(arguments[4]); ++round) rank->reduce(round);
    rank->await_peer();
  });
  // Without Gloo's destructors, which crash if its thread is still handling the last completions.
  std::exit(0);
} catch (const std::exception& error) {
  client::fail(error.what());
}
