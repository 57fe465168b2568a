#include <ucontext.h>

#include <fstream>
#include <functional>

#include "data_path.hpp"

namespace {

// Like a user-level thread's stack, but it shows how much of it has ever been used.
class PaintedStack {
 public:
  void run(const std::function<void()>& call) {
    static const std::function<void()>* current = nullptr;
    current = &call;
    ucontext_t caller{};
    ucontext_t callee{};
    getcontext(&callee);
    callee.uc_stack = {.ss_sp = bytes_.data(), .ss_size = bytes_.size()};
    callee.uc_link = &caller;
    void (*entry)() = [] { (*current)(); };
    makecontext(&callee, entry, 0);
    swapcontext(&caller, &callee);
    current = nullptr;
  }

  [[nodiscard]] long used_bytes() const {
    return bytes_.end() - std::ranges::find_if(bytes_, [](auto byte) { return byte != paint; });
  }

 private:
  static constexpr std::uint8_t paint = 0xc3;

  std::vector<std::uint8_t> bytes_ = std::vector<std::uint8_t>(256 * 1024UL, paint);
};

}  // namespace

// It writes stack.json, which tests/process/hazards compares between runs.
TEST_CASE("post and poll work on a stack of the job's own", "[stack]") {
  std::ofstream report("stack.json");
  for (const bool is_extended : {false, true}) {
    const DataPath path(is_extended);
    PaintedStack posting;
    PaintedStack polling;
    for (int round = 0; round < 30; ++round) {
      REQUIRE(path.exercise([&](const auto& call) { posting.run(call); },
                            [&](const auto& call) { polling.run(call); }));
    }
    report << (is_extended ? R"(, "ibv_wr": )" : R"({"ibv_post_send": )") << posting.used_bytes()
           << (is_extended ? R"(, "ibv_start_poll": )" : R"(, "ibv_poll_cq": )")
           << polling.used_bytes();
  }
  report << "}\n";
}
