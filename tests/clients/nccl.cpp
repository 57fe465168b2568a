// One end of a stream through the IB transport of an unmodified libnccl. The buffers are in host
// memory, so it needs no GPU. The receiver checks each message, and reports the size that NCCL
// gave.
//
// usage: nccl-rank send|receive LIBRARY TABLE_OFFSET HANDLE_FILE COUNT BYTES...
// The messages take the sizes in turn. TABLE_OFFSET is the address of ncclNetIb, as nm prints it.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>

#include "endpoint.hpp"
#include "length_reader.hpp"
#include "nccl_net.hpp"
#include "progress.hpp"

namespace {

using client::expect;
using client::NcclNet;

constexpr std::size_t messages_in_flight = 8;
constexpr useconds_t pause_us = 200;

void check(int nccl_result) { expect(nccl_result == 0, "NCCL reports success"); }

void print_warning(int level, unsigned long /*subsystem*/, const char* file, int line,
                   const char* format, ...) {
  if (level <= NcclNet::warning_level) std::fprintf(stderr, "%s:%d: %s\n", file, line, format);
}

const NcclNet& load_transport(const std::string& library, const std::string& table_offset) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) client::fail(dlerror());
  link_map* object = nullptr;
  expect(dlinfo(handle, RTLD_DI_LINKMAP, &object) == 0, "the library has an address");
  return *reinterpret_cast<const NcclNet*>(object->l_addr + std::stoul(table_offset, nullptr, 16));
}

struct Stream {
  std::size_t count;
  std::vector<std::size_t> sizes_bytes;

  [[nodiscard]] std::size_t bytes_of(std::size_t message) const {
    return sizes_bytes[message % sizes_bytes.size()];
  }
};

class Rank {
 public:
  Rank(const NcclNet& net, Stream stream)
      : net_(net),
        stream_(std::move(stream)),
        slot_bytes_(std::ranges::max(stream_.sizes_bytes)),
        buffer_(messages_in_flight * slot_bytes_) {
    int traffic_class = -1;
    int devices = 0;
    check(net_.init(&context_, 1, &traffic_class, print_warning, nullptr));
    check(net_.devices(&devices));
    expect(devices > 0, "NCCL finds a device");
  }

  void send(const std::string& handle_file) {
    while (!std::filesystem::exists(handle_file)) usleep(10'000);
    std::ifstream(handle_file).read(handle_.data(), NcclNet::handle_bytes);
    for (void* device = nullptr; connection_ == nullptr; usleep(pause_us)) {
      check(net_.connect(context_, 0, handle_.data(), &connection_, &device));
    }
    register_buffer();
    for (std::size_t posted = 0, filled = 0, done = 0; done < stream_.count; client::relax()) {
      if (may_post(posted, done)) {
        const std::span message = slot(posted).first(stream_.bytes_of(posted));
        if (filled == posted) client::fill(message, filled++);
        check(net_.isend(connection_, message.data(), message.size(), 0, region_, nullptr,
                         &request(posted)));
        if (request(posted) != nullptr) ++posted;  // or else the receiver is not ready
      }
      if (int bytes = 0; done < posted && has_completed(done, bytes)) ++done;
    }
    check(net_.deregister_memory(connection_, region_));
    check(net_.close_send(connection_));
  }

  void receive(const std::string& handle_file) {
    void* listener = nullptr;
    check(net_.listen(context_, 0, handle_.data(), &listener));
    std::ofstream(handle_file + ".partial").write(handle_.data(), NcclNet::handle_bytes);
    std::filesystem::rename(handle_file + ".partial", handle_file);
    for (void* device = nullptr; connection_ == nullptr; usleep(pause_us)) {
      check(net_.accept(listener, &connection_, &device));
    }
    register_buffer();
    for (std::size_t posted = 0, done = 0; done < stream_.count;) {
      while (may_post(posted, done)) post_receive(posted++);
      if (int bytes = 0; has_completed(done, bytes)) {
        expect(client::is_filled(slot(done).first(stream_.bytes_of(done)), done),
               "a message is whole when it completes");
        client::report_message(static_cast<std::size_t>(bytes));
        ++done;
      } else {
        usleep(pause_us);
      }
    }
    check(net_.deregister_memory(connection_, region_));
    check(net_.close_receive(connection_));
    check(net_.close_listen(listener));
  }

 private:
  std::span<std::uint8_t> slot(std::size_t message) {
    return std::span(buffer_).subspan(message % messages_in_flight * slot_bytes_, slot_bytes_);
  }

  void*& request(std::size_t message) { return requests_[message % messages_in_flight]; }

  [[nodiscard]] bool may_post(std::size_t posted, std::size_t done) const {
    return posted < std::min(stream_.count, done + messages_in_flight);
  }

  void register_buffer() {
    check(net_.register_memory(connection_, buffer_.data(), buffer_.size(), NcclNet::host_memory,
                               &region_));
  }

  void post_receive(std::size_t message) {
    void* data = slot(message).data();
    std::size_t room_bytes = slot_bytes_;
    int tag = 0;
    void* profiler = nullptr;
    check(net_.irecv(connection_, 1, &data, &room_bytes, &tag, &region_, &profiler,
                     &request(message)));
    expect(request(message) != nullptr, "NCCL takes a receive");
  }

  bool has_completed(std::size_t message, int& bytes) {
    int is_done = 0;
    check(net_.test(request(message), &is_done, &bytes));
    // NCCL reads a request that is passed in as a hint.
    if (is_done != 0) request(message) = nullptr;
    return is_done != 0;
  }

  const NcclNet& net_;
  Stream stream_;
  std::size_t slot_bytes_;
  std::vector<std::uint8_t> buffer_;
  std::array<char, NcclNet::handle_bytes> handle_{};
  std::array<void*, messages_in_flight> requests_{};
  void* context_ = nullptr;
  void* connection_ = nullptr;
  void* region_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  expect(arguments.size() >= 6, "the arguments are those at the top of nccl.cpp");
  Stream stream{.count = std::stoul(arguments[4])};
  for (const std::string& bytes : std::span(arguments).subspan(5)) {
    stream.sizes_bytes.push_back(std::stoul(bytes));
  }
  Rank rank(load_transport(arguments[1], arguments[2]), stream);
  client::beside_length_reader([&] {
    if (arguments[0] == "send") return rank.send(arguments[3]);
    rank.receive(arguments[3]);
  });
} catch (const std::exception& error) {
  client::fail(error.what());
}
