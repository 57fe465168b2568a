extern "C" int run_job(int argc, char** argv);

int main(int argc, char** argv) { return run_job(argc, argv); }
