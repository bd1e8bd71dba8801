package Test::Fuzz::Logs;
use v5.26;
use warnings;
use experimental 'signatures';

# Damages the real logs of t/data/logs, and puts them through every request and node command that reads logs.

use MasterHA::Node::Command::ApplyDiffRelayLogs;
use MasterHA::Node::Command::LogText qw(filter_text);
use MasterHA::Node::Command::SaveBinaryLogs;
use MasterHA::Node::Feed::Pieces      qw(walk_pieces write_plain_log);
use MasterHA::Node::Fence::LastBinlog qw(was_binlog_closed);
use MasterHA::Node::Log::Crashes;
use MasterHA::Node::Log::Extra;
use MasterHA::Node::Log::Later;
use MasterHA::Node::Log::Requests;
use Test::Fuzz::Damage qw(damage_bytes number write_damaged);
use Test::Logs         qw(at end_of sample samples scratch slurp spew start_of);
use Test::Property     qw(chance pick);

# Returns a case for Test::Fuzz.
sub case ($class) {
    my @samples = map { _load($_) } sort( samples() );
    my $self    = bless { samples => \@samples, output => scratch() }, $class;
    return sub () { $self->_run( pick(@samples) ) };
}

sub _load ($name) {
    my $sample = sample($name);
    $sample->{files} = { map { $_ => slurp($_) } glob "$sample->{dir}/{bin,relay}.0*" };
    $sample->{index} = slurp("$sample->{dir}/bin.index");
    $sample->{marks} = MasterHA::Node::Log::History::marks_of( $sample->{relay} );
    return $sample;
}

sub _run ( $self, $sample ) {
    my ( $kind, $files ) = ( pick(qw(binlog relay)), $sample->{files} );
    my @paths  = grep { m{/relay[.]\d+\z} xor $kind eq 'binlog' } sort keys %$files;
    my @others = map  { @{ $_->{files} }{ sort keys %{ $_->{files} } } } pick( $sample, pick( @{ $self->{samples} } ) );

    # An earlier case may have been killed halfway, so the mending is done first, from a note on disk.
    my $note = "$sample->{dir}/damaged";
    spew( $_, $files->{$_} // $sample->{index} ) for -e $note ? split /\n/, slurp($note) : ();
    my @targets = ( pick( @paths, $paths[-1] ), chance(0.2) ? pick(@paths) : () );
    my @gone    = chance(0.2) ? grep { $_ gt $targets[0] } @paths : grep { chance(0.03) } @paths;
    my @index   = chance(0.1) ? "$sample->{dir}/bin.index"        : ();
    spew( $note, join "\n", @targets, @gone, @index );

    write_damaged( $_, chance(0.05) ? pick(@others) : $files->{$_}, @others ) for @targets;
    unlink @gone;
    spew( $_, damage_bytes( $sample->{index} ) ) for @index;

    my ( $from, $to ) = _range($sample);
    $self->_ask( $sample, $sample->{$kind}, $from, $to );
    $kind eq 'binlog' ? $self->_ask_of_binlogs( $sample, $from ) : $self->_ask_of_relay_logs( $sample, $from, $to );
    $self->_run_commands( $sample, $kind, $targets[0], $from, $to );
    return chance(0.05) && _filter();
}

# Mostly wide, so that it takes in the damage.
sub _range ($sample) {
    my $items = $sample->{ pick(qw(transactions transactions events)) };
    my ( $first, $last ) = sort { $a <=> $b } map { int rand @$items } 1, 2;
    return pick(
        at( 1, 4 ),
        start_of( $items->[0] ),
        ( start_of( $items->[$first] ) ) x 2,
        at( 1 + int rand 7, number() )
        ),
        pick( end_of( $items->[-1] ), end_of( $items->[$last] ) );
}

sub send_data ( $self, $bytes ) {
    $self->{piece} .= $bytes if length $self->{piece} < 1 << 20;
    return;
}

sub progress (@) { return }

# An error is as good as an answer: Test::Fuzz has seen it.
sub _call ( $self, $module, $request, %arguments ) {
    $self->{piece} = q{};
    my $function = "MasterHA::Node::Log::$module"->can($request) // die "There is no request $request";
    return eval { $function->( \%arguments, $self ) };
}

sub _ask ( $self, $sample, $logs, $from, $to ) {    ## no critic (ProhibitManyArgs)
    my %range = ( logs => $logs, from => $from, to => $to );
    $self->_call( Requests => check_logs => logs => $logs, may_be_encrypted => chance(0.5) );
    $self->_call( Requests => measure    => %range );
    $self->_call(
        Requests => list_transactions => logs => $logs,
        limit    => 100,
        chance(0.5) ? ( without => _gtids($sample) ) : ()
    );
    my $cut   = $self->_call( Requests => cut => %range, chance(0.5) ? ( to => undef ) : () ) or return;
    my %order = ( files => [ spew( "$self->{output}/piece", $self->{piece} ) ], from => $from, to => $cut->{end} );
    return eval {
        write_plain_log( walk_pieces( \%order ), undef, sub ($) { } );
    };
}

sub _gtids ($sample) {
    return pick( @{ $sample->{transactions} } )->{gtid} // q{};
}

sub _ask_of_binlogs ( $self, $sample, $from ) {
    my %logs   = ( logs => { %{ $sample->{binlog} }, copy => chance(0.2), writer_id => pick( undef, 1 ) } );
    my $flavor = $sample->{name} =~ /mariadb/ ? 'mariadb' : 'mysql';
    $self->_call( Requests => locate            => %logs, gtids      => _gtids($sample) );
    $self->_call( Requests => compare_history   => %logs, marks      => { db2 => $sample->{marks} } );
    $self->_call( Requests => list_transactions => %logs, written_by => { server_id => 1, since => 0 }, limit => 9 );
    $self->_call( Later    => count_later       => %logs, after      => $from, marks => $sample->{marks}{current} );
    $self->_call( Crashes  => find_crash      => %logs, chance(0.5) ? ( from_file => $from->{file} ) : ( since => 0 ) );
    $self->_call( Extra    => summarize_extra => %logs, flavor => $flavor, gtids => _gtids($sample), seconds => 60 );
    return was_binlog_closed("$sample->{dir}/$from->{file}");
}

sub _ask_of_relay_logs ( $self, $sample, $from, $to ) {
    my %logs =
        ( logs => { %{ $sample->{relay} }, chance(0.3) ? ( master_server_id => undef, server_id => undef ) : () } );
    $self->_call( Requests => received => %logs, read => $to, executed => $from );
    $self->_call( Requests => $_       => %logs ) for qw(relay_ends relay_start);
    my $pin = $self->_call( Requests => pin => %logs, tag => 'fuzz', with_marks => 1 );
    $self->_call( Requests => unpin => %logs, tag => 'fuzz' );
    return $pin->{marks}
        && $self->_call( Requests => compare_history => logs => $sample->{binlog}, marks => { db2 => $pin->{marks} } );
}

sub _run_commands ( $self, $sample, $kind, $target, @range ) {    ## no critic (ProhibitManyArgs)
    my ( $from, $to, $dir, $output ) = ( @range, $sample->{dir}, "$self->{output}/saved" );
    my $start = $kind eq 'binlog' ? $from : at( $target =~ s{.*/}{}r, pick( 4, 4, number() ) );
    local ( *STDOUT, *STDERR );                                   ## no critic (RequireInitializationForLocalVars)
    open $_, '>', \my $ignored or die "Cannot open a string: $!\n" for \*STDOUT, \*STDERR;
    MasterHA::Node::Command::SaveBinaryLogs->run(
        '--command=' . pick(qw(save save save test)), "--binlog_dir=$dir",
        "--start_file=$start->{file}",                "--start_pos=$start->{pos}",
        "--output_file=$output"
    );
    MasterHA::Node::Command::ApplyDiffRelayLogs->run(
        qw(--command=apply --no_apply --target_version=8.0),
        "--workdir=$self->{output}", '--apply_files=' . join ',',
        $target,                     chance(0.5) ? $target =~ s/(\d+)\z/sprintf '%06d', $1 + 1/er : ()
    );
    return if $kind eq 'binlog';
    return MasterHA::Node::Command::ApplyDiffRelayLogs->run(
        '--command=' . pick(qw(generate generate find)), "--relay_dir=$dir",
        '--current_relay_log=relay.000002',              '--server_id=2',
        "--target_mlf=$from->{file}",                    "--target_rmlp=$from->{pos}",
        "--latest_mlf=$to->{file}",                      "--latest_rmlp=$to->{pos}",
        "--diff_file_readtolatest=$output"
    );
}

# filter_mysqlbinlog reads text.
sub _filter () {
    my @lines = (
        "#260101  1:02:03 server id 1  Start: binlog v 4\n",
        "BINLOG '\n", "'/*!*/;\n", "ROLLBACK/*!*/;\n", "DELIMITER ;\n",
        "\n",         '/*',        '*/; ',             'A' x 76 . "\n"
    );
    my $text = join q{},
        map { damage_bytes($_) x chance(0.1) || $_ x ( chance(0.05) ? 30_000 : 1 ) } ( @lines[ 0, 1 ] ) x chance(0.5),
        map { pick(@lines) } 1 .. 12;
    open my $input, '<', \$text or die "Cannot open a string: $!\n";
    return filter_text( $input, sub ($) { } );
}

1;
