# frozen_string_literal: true

require_relative "support/native"

# What --native calls a frame, and how the formats show it.
class NativeSymbolsTest < NativeRecordingTest
  def record_work(library, **options)
    record_code("work_for(0.1) { NativeWork.work(20_000) }", ruby: Rubies::SYSTEM.with("", "-r", library), **options).profile
  end

  def frames_in(profile, name) = profile.samples.flat_map(&:frames).select { File.basename(_1.kind) == name }
  def own_names(profile) = frames_in(profile, "native_work.so").map(&:name).uniq
  def build_id(path) = execute!("readelf", "-n", path).out[/Build ID: (\h+)/, 1]

  # Returns the stripped library and its debug file.
  def build_stripped(*flags)
    library = build_extension("-g", *flags)
    execute!("objcopy", "--only-keep-debug", library, "symbols.debug")
    execute!("strip", library)
    [library, scratch("symbols.debug")]
  end

  def test_a_stripped_library_has_offsets_that_pprof_can_name_later
    library, debug_file = build_stripped
    profile = record_work(library)
    starts = execute!("nm", debug_file).out.scan(/^(\h+) t (\w+)$/).to_h { |address, name| [name, "native_work.so+0x#{address.to_i(16).to_s(16)}"] }
    assert_empty starts.values_at("work", "heavy_helper", "light_helper", "burn") - own_names(profile)
    assert_empty own_names(profile).grep_v(/\Anative_work\.so\+0x\h+\z/)
    assert_equal [build_id(library)], frames_in(profile, "native_work.so").map(&:build_id).uniq

    # Through a report, to show that reading and writing a profile keeps all that this takes.
    rbpf!("report", "out.pb.gz", "out.pb.gz", "-o", "merged.pb.gz")
    needs_program("go")
    raw = execute!("go", "tool", "pprof", "-symbolize=none", "-raw", "merged.pb.gz").out
    id, start, offset = raw.match(%r{^(\d+): 0x(\h+)/0x\h+/0x(\h+) #{library} #{build_id(library)}}).captures
    # pprof goes by the place in the file, which in this one is also the link-time address.
    addresses = raw.scan(/ 0x(\h+) M=#{id} /).flatten.map { (_1.to_i(16) - start.to_i(16) + offset.to_i(16)).to_s(16) }
    names = execute!("addr2line", "-f", "-e", debug_file, *addresses).out.lines(chomp: true).each_slice(2).map(&:first)
    assert_equal %w[burn heavy_helper light_helper work], names.uniq.sort
  end

  def test_a_debug_link_is_followed_only_to_the_right_file
    library, debug_file = build_stripped("-Wl,--build-id=none")
    execute!("objcopy", "--add-gnu-debuglink=#{debug_file}", library)
    FileUtils.mkdir(scratch(".debug"))
    FileUtils.mv(debug_file, scratch(".debug"))
    build_extension("-Dheavy_helper=wrong_helper", name: "symbols.debug")
    assert_equal ["heavy_helper"], own_names(record_work(library)).grep(/(heavy|wrong)_helper/)
  end

  def test_a_debug_link_to_a_fifo_is_not_waited_for
    library, debug_file = build_stripped
    execute!("objcopy", "--add-gnu-debuglink=#{debug_file}", library)
    FileUtils.rm(debug_file)
    File.mkfifo(debug_file)
    assert_operator own_names(record_work(library)).grep(/\+0x/).size, :>=, 4
  end

  def test_a_debug_file_by_build_id_in_another_mount_namespace
    needs File.directory?("/usr/lib/debug"), "there is no /usr/lib/debug to mount on"
    library, debug_file = build_stripped
    FileUtils.mkdir_p(folder = scratch("debug/.build-id/#{build_id(library)[0, 2]}"))
    FileUtils.mv(debug_file, scratch("debug/real"))
    # It leads somewhere only inside that namespace.
    File.symlink("/usr/lib/debug/real", "#{folder}/#{build_id(library)[2..]}.debug")
    before = ["unshare", "--mount", "sh", "-c", 'mount --bind debug /usr/lib/debug && exec "$@"', "sh"]
    assert_includes own_names(record_work(library, before: before)), "heavy_helper"
  end

  def test_another_library_in_the_place_of_one_that_was_unloaded
    # They end at one address. The first begins lower, and the other two differ only in their names.
    paddings = { "large" => 17 << 16, "small" => 16 << 16, "equal" => 16 << 16 }
    paddings.each do |name, padding|
      source = script("#{name}.c", "asm(\".text; .skip #{padding}\"); void #{name}_loop(void) { for (volatile int i = 0; i < 100000; i++); }")
      execute!("cc", "-O2", "-shared", "-fPIC", "-o", "#{name}.so", source)
    end
    profile = record_code(<<~RUBY).profile
      require "fiddle"
      addresses = #{paddings.keys}.map do |name|
        Thread.current.name = name
        library = Fiddle.dlopen("./\#{name}.so")
        function = Fiddle::Function.new(library["\#{name}_loop"], [], Fiddle::TYPE_VOID, need_gvl: true)
        work_for(0.2) { function.call }
        function.to_i.tap { library.close }
      end
      abort "not at one address" unless addresses.uniq.one?
    RUBY
    paddings.each_key do |name|
      assert_equal ["#{name}_loop"], profile.select { _1.labels["thread"] == name }.flat_map(&:names).grep(/(large|small|equal)_loop/).uniq
    end
  end

  on [Rubies::SYSTEM, Rubies::NEWEST], "names agree with BCC's" do |ruby|
    needs BccSymbols.library, "libbpfcc is not installed"
    pid = start_ready(*ruby.command, "-rzlib", "-rjson", "-ropenssl", "-e", <<~RUBY)
      data = Array.new(300) { |i| { "key \#{i}" => [i, i.to_f, rand.to_s] } }
      puts; $stdout.flush
      20_000.times { OpenSSL::Digest.hexdigest("SHA256", Zlib.inflate(Zlib.deflate(JSON.generate(JSON.parse(JSON.generate(data)))).dup).gsub(/\\d+/, &:reverse)) }
    RUBY
    recorder = start_recorder(pid, "--native")
    let_work pid, 0.4
    finish recorder
    assert_unwound recorded.stats
    theirs = BccSymbols.new(pid)
    frames = recorded.profile.samples.flat_map(&:frames).select { _1.kind.include?(".so") }.uniq { [_1.kind, _1.address] }
    unnamed, named = frames.partition { _1.name.include?("+0x") }
    assert_operator named.map(&:name).uniq.size, :>, 30
    assert_empty unnamed.filter_map { theirs.name_at(_1.kind, _1.address) }
    named.each do |frame|
      name = theirs.name_at(frame.kind, frame.address)
      # A function may have several names.
      assert name && (name[/[^.@]+/] == frame.name || theirs.aliases?(frame.kind, frame.name, name)), "#{frame.name} is #{name}"
    end
  end

  def test_the_formats_show_them_in_their_own_colours
    record_code("require '#{build_extension}'; work_for(0.2) { NativeWork.work(20_000); File.binread('/dev/zero', 1 << 20) }")
    names = %w[a.folded a.svg a.html a.speedscope.json a.firefox.json a.callgrind a.txt]
    rbpf!("report", "out.pb.gz", *names.flat_map { ["-o", _1] })
    text = names.to_h { [_1, File.read(scratch(_1))] }
    text.each { |name, content| assert_includes content, "burn", name }
    text.except("a.txt").each { |name, content| assert_includes content, "vfs_read", name }
    assert_match(/NativeWork\.work[^;]*;work[^;]*;heavy_helper[^;]*;burn/, text["a.folded"])
    assert_match(/burn +native_work\.so/, text["a.txt"])
    hues = ["NativeWork.work", "burn", "vfs_read"].map { text["a.svg"][/<title>#{_1} .*?hsl\((\d+)/m, 1] }
    assert_equal 3, hues.compact.uniq.size
  end
end
