// Rank 0 streams messages to rank 1, which checks each and reports the size that MPI gave.
//
// usage: mpi-rank COUNT BYTES
#include <mpi.h>

#include <array>
#include <string>

#include "endpoint.hpp"
#include "progress.hpp"

namespace {

constexpr std::size_t messages_in_flight = 4;

// MPI's default handler ends the job on any error.
class Stream {
 public:
  explicit Stream(std::size_t message_bytes) : message_bytes_(message_bytes) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  }

  void start(std::size_t message) {
    const std::span room = slot(message);
    if (rank_ == sender) {
      client::fill(room.first(message_bytes_), message);
      MPI_Isend(room.data(), static_cast<int>(message_bytes_), MPI_BYTE, receiver, 0,
                MPI_COMM_WORLD, request(message));
    } else {
      MPI_Irecv(room.data(), static_cast<int>(room.size()), MPI_BYTE, sender, 0, MPI_COMM_WORLD,
                request(message));
    }
  }

  void finish(std::size_t message) {
    MPI_Status status{};
    for (int is_done = 0; is_done == 0; client::relax()) {
      MPI_Test(request(message), &is_done, &status);
    }
    if (rank_ == sender) return;
    client::expect(client::is_filled(slot(message).first(message_bytes_), message),
                   "a message is whole when it completes");
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    client::report_message(static_cast<std::size_t>(bytes));
  }

 private:
  static constexpr int sender = 0;
  static constexpr int receiver = 1;

  std::span<std::uint8_t> slot(std::size_t message) {
    return std::span(buffer_).subspan(message % messages_in_flight * slot_bytes_, slot_bytes_);
  }

  MPI_Request* request(std::size_t message) { return &requests_[message % messages_in_flight]; }

  int rank_ = 0;
  std::size_t message_bytes_;
  // Larger than a message, so that the size has to come from the sender.
  std::size_t slot_bytes_ = message_bytes_ + 4096;
  std::vector<std::uint8_t> buffer_ = std::vector<std::uint8_t>(messages_in_flight * slot_bytes_);
  std::array<MPI_Request, messages_in_flight> requests_{};
};

}  // namespace

int main(int argc, char** argv) try {
  client::expect(argc == 3, "the arguments are COUNT and BYTES");
  MPI_Init(&argc, &argv);
  const std::size_t count = std::stoul(argv[1]);
  Stream stream(std::stoul(argv[2]));
  for (std::size_t started = 0, finished = 0; finished < count; ++finished) {
    while (started < std::min(count, finished + messages_in_flight)) stream.start(started++);
    stream.finish(finished);
  }
  MPI_Finalize();
} catch (const std::exception& error) {
  client::fail(error.what());
}
