#pragma once

#include <algorithm>
#include <cstdint>
#include <list>

namespace perf_shim {

// The QP activation scheduler. Of the flows that have work, a limited number run, a piece at a
// time in rotation; the rest wait in line until a running one has used its turn or has no more.
// Only add() allocates.
template <class Flow>
class Activation {
  enum class State : std::uint8_t { idle, waiting, running };
  struct Entry {
    Flow* flow;
    State state = State::idle;
    std::uint64_t turn_used_bytes = 0;
  };

 public:
  using Handle = typename std::list<Entry>::iterator;

  struct Turn {
    Flow* flow;
    std::uint64_t used_bytes;
  };

  Handle add(Flow& flow) { return idle_.insert(idle_.end(), Entry{&flow}); }
  void remove(Handle entry) { list_for(entry->state).erase(entry); }

  void set_has_work(Handle entry, bool has_work) {
    if (has_work != (entry->state != State::idle)) {
      move_to_back(entry, has_work ? State::waiting : State::idle);
    }
  }

  [[nodiscard]] bool has_work() const { return !running_.empty() || !waiting_.empty(); }
  [[nodiscard]] std::size_t running() const { return running_.size(); }
  [[nodiscard]] std::size_t waiting() const { return waiting_.size(); }
  [[nodiscard]] Flow& last_waiting() const { return *waiting_.back().flow; }

  // Who posts next. Needs has_work(), and a call to served() afterwards.
  Turn next(std::uint32_t running_limit) {
    while (running_.size() > running_limit) move_to_back(running_.begin(), State::waiting);
    if (running_.size() < running_limit && !waiting_.empty()) {
      move_to_back(waiting_.begin(), State::running);
      running_.back().turn_used_bytes = 0;
    } else if (running_.size() > 1) {
      move_to_back(running_.begin(), State::running);
    }
    return {running_.back().flow, running_.back().turn_used_bytes};
  }

  // Returns whether the flow's turn is over and another flow is waiting for it.
  bool served(Handle entry, std::uint64_t bytes, std::uint64_t turn_bytes) {
    entry->turn_used_bytes += bytes;
    if (entry->turn_used_bytes < turn_bytes) return false;
    entry->turn_used_bytes = 0;
    if (waiting_.empty()) return false;
    move_to_back(entry, State::waiting);
    return true;
  }

 private:
  std::list<Entry>& list_for(State state) {
    if (state == State::idle) return idle_;
    return state == State::waiting ? waiting_ : running_;
  }

  void move_to_back(Handle entry, State state) {
    list_for(state).splice(list_for(state).end(), list_for(entry->state), entry);
    entry->state = state;
  }

  std::list<Entry> idle_;
  std::list<Entry> waiting_;
  std::list<Entry> running_;
};

}  // namespace perf_shim
