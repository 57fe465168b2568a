#include <pthread.h>

#include "data_path.hpp"
#include "support/child.hpp"

namespace {

struct CancelledThread {
  static void* run(void* argument) {
    auto& self = *static_cast<CancelledThread*>(argument);
    const auto directly = [](const auto& call) { call(); };
    pthread_cancel(pthread_self());
    self.has_finished = self.path.exercise(directly, directly);
    pthread_testcancel();
    return nullptr;
  }

  const DataPath& path;
  bool has_finished = false;
};

void work_while_cancelled(const DataPath& path) {
  CancelledThread work{path};
  pthread_t thread{};
  expect(pthread_create(&thread, nullptr, CancelledThread::run, &work) == 0, "no thread");
  void* result = nullptr;
  pthread_join(thread, &result);
  expect(work.has_finished, "the thread ended in a post or a poll");
  expect(result == PTHREAD_CANCELED, "the cancellation was lost");
}

}  // namespace

TEST_CASE("post and poll are no cancellation points", "[cancellation]") {
  const bool is_extended = GENERATE(false, true);
  const bool is_armed = GENERATE(false, true);
  CAPTURE(is_extended, is_armed);
  CHECK(run_in_child([&] {
          const DataPath path(is_extended);
          for (int round = 0; round < 4; ++round) {
            if (is_armed) expect(ibv_req_notify_cq(path.own_cq.get(), 0) == 0, "cannot arm");
            work_while_cancelled(path);
            Fixture::pause(50);  // so that the next post has a sleeping thread to wake
          }
        }) == "exit 0");
}
