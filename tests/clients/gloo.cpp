// One of two ranks of allreduces through Gloo's ibverbs transport. It checks and reports each sum.
//
// usage: gloo-rank 0|1 DEVICE GID_INDEX STORE_DIRECTORY COUNT BYTES
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <string>

#include "endpoint.hpp"
#include "length_reader.hpp"
#include "progress.hpp"

namespace {

using Element = std::uint32_t;

Element term(Element rank, Element round, Element index) {
  return (index + 1) * (2 * round + rank + 1) * 0x9e3779b1U;
}

void reduce(const std::vector<std::string>& arguments) {
  const int rank = std::stoi(arguments[0]);
  const auto rounds = static_cast<Element>(std::stoul(arguments[4]));
  const auto elements = static_cast<Element>(std::stoul(arguments[5]) / sizeof(Element));

  auto device = gloo::transport::ibverbs::CreateDevice(
      {.name = arguments[1], .port = 1, .index = std::stoi(arguments[2])});
  gloo::rendezvous::FileStore store(arguments[3]);
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
  context->connectFullMesh(store, device);

  std::vector<Element> buffer(elements);
  Element* values = buffer.data();
  gloo::AllreduceRingChunked<Element> allreduce(context, {values}, static_cast<int>(elements));
  for (Element round = 0; round < rounds; ++round) {
    for (Element index = 0; index < elements; ++index) {
      values[index] = term(static_cast<Element>(rank), round, index);
    }
    allreduce.run();
    for (Element index = 0; index < elements; ++index) {
      if (values[index] != term(0, round, index) + term(1, round, index)) {
        client::fail("each sum is right");
      }
    }
    client::report_message(elements * sizeof(Element));
  }

  // Gloo does not wait for its last send, which is lost if either rank leaves first.
  store.set("done-" + std::to_string(rank), {'y'});
  store.wait({"done-" + std::to_string(1 - rank)});
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  client::expect(arguments.size() == 6, "the arguments are those at the top of gloo.cpp");
  client::beside_length_reader([&] { reduce(arguments); });
} catch (const std::exception& error) {
  client::fail(error.what());
}
