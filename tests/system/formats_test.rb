# frozen_string_literal: true

require_relative "support/reporting"

# What `rbpf report` reads: its own files, other profilers', and files that are no good.
class FormatsTest < ReportingTest
  def collapsed(*arguments, **options) = report(*arguments, "-f", "collapsed", **options)

  def test_files_merge_gzipped_or_not
    whole = File.binread(scratch(write_profile("a.pb.gz", [[%w[a b], 2]])))
    File.binwrite(scratch("plain"), Zlib.gunzip(whole))
    assert_equal "a;b 6\n", collapsed("a.pb.gz", "plain", "-", stdin_data: whole, binmode: true)
    File.binwrite(scratch("c.folded.gz"), Zlib.gzip("a;b 1\n"))
    assert_equal "a;b 3\n", collapsed("a.pb.gz", "c.folded.gz", "--sample-type", "samples")
  end

  def test_pprof_keeps_everything
    report(write_profile("shop.pb.gz"), "-o", "copy.pprof")
    assert_equal(*%w[shop.pb.gz copy.pprof].map do |name|
      profile = Profile.new(scratch(name))
      [profile.samples.sort_by(&:count), profile.facts, profile.period, profile.start_ns, profile.duration_ns]
    end)
  end

  def test_collapsed_files_as_people_save_them
    File.binwrite(scratch("saved.folded"), "\uFEFFa;b c 3\r\n\r\n  \r\na;é 4\r\n")
    assert_equal "a;b c 3\na;é 4\n", collapsed("saved.folded")
    File.write(scratch("idle.folded"), "")
    assert_equal "samples: 0\n", report("idle.folded")
  end

  def test_profiles_of_rbspy
    rbspy = "#{CACHE}/conda/rbspy/bin/rbspy"
    needs(File.exist?(rbspy), "rbspy is not installed")
    File.write(scratch("spin.rb"), "def spin = 20_000_000.times { _1 * 2 }\nspin\n")
    execute!(rbspy, "record", "--silent", "--format", "pprof", "--file", "spy.pb.gz", "--raw-file", "raw.gz", "--",
             SYSTEM_RUBY, "--disable-gems", "spin.rb")
    execute!(rbspy, "report", "--format", "collapsed", "--input", "raw.gz", "--output", "spy.txt")
    %w[spy.pb.gz spy.txt].each { assert_match(/spin\.rb:1 +(block in )?spin +application/, report(_1).lines[3]) }
    assert_equal File.readlines(scratch("spy.txt")).sum { Integer(_1[/\d+$/]) },
                 collapsed("spy.txt").scan(/\d+$/).sum(&:to_i)
    assert_refused rbpf("report", "raw.gz"), 1, /raw\.gz.*rbspy's raw data.*rbspy report/
  end

  # Go's compiler is a Go program that can profile itself.
  def test_profiles_of_go
    needs_program("go")
    functions = Array.new(3000) { "func f#{_1}(a int) int { return a * #{_1} + len(make([]int, a)) }\n" }
    File.write(scratch("big.go"), "package big\n#{functions.join}")
    execute!("go", "tool", "compile", "-p", "big", "-cpuprofile", "cpu.pprof", "-memprofile", "heap.pprof", "big.go")
    top = execute!("go", "tool", "pprof", "-top", "-sample_index=samples", "-nodefraction=0", "cpu.pprof").out
    theirs = top.scan(/^ *([1-9]\d*) +\S+% +\S+% +\d+ +\S+% +(.*?)(?: \(.*inline\))?$/)
                .to_h { |count, name| [name, count.to_i] }
    refute_empty theirs
    ours = Hash.new(0)
    collapsed("cpu.pprof").scan(/([^;\n]+) (\d+)$/) { |name, count| ours[name] += count.to_i }
    assert_equal theirs, ours

    assert_refused rbpf("report", "heap.pprof"), 1, /old text format.*-proto/
    execute!("go", "tool", "pprof", "-proto", "-output", "heap.pb.gz", "heap.pprof")
    bytes = execute!("go", "tool", "pprof", "-top", "-unit=B", "-alloc_space", "heap.pb.gz").out[/of (\d+)B total/, 1]
    assert_equal bytes.to_i, collapsed("heap.pb.gz", "--sample-type", "alloc_space").scan(/\d+$/).sum(&:to_i)
  end

  def test_bad_files_are_named_with_the_cause
    whole = File.binread(scratch(write_profile("shop.pb.gz")))
    { "cut.pb.gz" => [whole[0..-20], /gzip data is cut short/],
      "flipped.pb.gz" => [whole.dup.tap { _1.setbyte(-6, _1.getbyte(-6) ^ 1) }, /gzip data is corrupt/],
      "cut.pb" => [Zlib.gunzip(whole)[0..-20], /cut short, corrupt or not a pprof file/],
      "noise.pb.gz" => [Random.new(1).bytes(5000), /not a pprof file/],
      "empty.pb.gz" => ["", /is empty/],
      "cut.folded" => ["a;b 1\na;", /line 2 does not end in a whole number/],
      "utf16.folded" => ["\uFEFFa;b 1\n".encode("UTF-16LE"), /UTF-16.*UTF-8/],
      "page.pb.gz" => [report("shop.pb.gz", "-f", "html"), /an HTML page/],
      "other.json" => [report("shop.pb.gz", "-f", "speedscope"), /JSON/],
      "program" => [File.binread("/bin/true"), /a program/] }.each do |name, (bytes, cause)|
      File.binwrite(scratch(name), bytes)
      assert_refused rbpf("report", "shop.pb.gz", name, "--sample-type", "samples", "-o", "out.html"),
                     1, /'#{name}': .*#{cause}/
    end
    refute_path_exists scratch("out.html")
    assert_refused rbpf("report", "absent.pb.gz"), 1, /'absent\.pb\.gz'.*No such file/
    Dir.mkdir(scratch("vacant"))
    assert_refused rbpf("report", "vacant"), 1, /no profile in 'vacant'/
  end

  # It would unpack to 16 GiB, and rbpf may use 1.
  def test_a_gzip_bomb_is_refused
    bomb = Zlib.gzip("\0" * (16 << 20), level: 9) * 1024
    File.binwrite(scratch("bomb.pb.gz"), bomb)
    assert_refused rbpf("report", "bomb.pb.gz", rlimit_as: 1 << 30), 1, /'bomb\.pb\.gz'.*limit of 64 MiB.*gzip bomb/
  end
end
