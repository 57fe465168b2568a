#include "length_reader.hpp"

#include <arpa/inet.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>

#include "endpoint.hpp"

namespace client {
namespace {

class LengthReader {
 public:
  LengthReader() {
    node_.connect(sender_, receiver_, 1);
    node_.connect(receiver_, sender_, 1);
  }

  void exchange_messages() {
    for (std::uint64_t message = 0; message < 4; ++message) {
      fill(node_.part(0, message_bytes), message);
      post_receive(receiver_, message);
      std::array source{node_.sge(0, message_bytes)};
      std::array request{node_.as_target(IBV_WR_RDMA_WRITE_WITH_IMM, message_bytes, source)};
      request[0].imm_data = htonl(message_bytes);
      request[0].send_flags = IBV_SEND_SIGNALED;
      post(sender_, request);
      await(sender_);
      expect(await(receiver_).byte_len == message_bytes, "byte_len is the message's length");
      expect(is_filled(node_.part(message_bytes, message_bytes), message), "the message is whole");
    }
  }

 private:
  static constexpr std::uint32_t message_bytes = 256 * 1024;

  static ibv_wc await(ibv_qp* qp) {
    for (;; relax()) {
      for (const ibv_wc& completion : poll(qp->send_cq, 1)) {
        expect(completion.status == IBV_WC_SUCCESS, "a request succeeds");
        return completion;
      }
    }
  }

  ibv_qp* make_qp() {
    return node_.make_qp(
        node_.make_cq(16),
        {.max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1});
  }

  Node node_{look_up_verbs(dlopen("libibverbs.so.1", RTLD_NOW), dlsym), 2UL * message_bytes};
  ibv_qp* sender_ = make_qp();
  ibv_qp* receiver_ = make_qp();
};

}  // namespace

void beside_length_reader(const std::function<void()>& job) {
  if (std::getenv("LENGTH_READER") == nullptr) return job();
  LengthReader earlier;
  job();
  LengthReader later;
  earlier.exchange_messages();
  later.exchange_messages();
}

}  // namespace client
