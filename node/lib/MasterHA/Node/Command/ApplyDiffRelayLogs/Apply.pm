package MasterHA::Node::Command::ApplyDiffRelayLogs::Apply;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Replays files on a replica, as one stream.

use Exporter 'import';
use List::Util                        qw(any);
use MasterHA::Node::Command::LogTools qw(require_options write_file);
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::Splice;
use MasterHA::Node::Replay;

our @EXPORT_OK = qw(apply_files check_account);

use constant { REPLAY_FAILED => 22, CHUNK => 1 << 20 };

# Changes nothing: the grants say whether a replay would be allowed.
sub check_account ($options) {
    my $replay = _log_in( $options, flavor => $options->{target_version} =~ /MariaDB/i ? 'mariadb' : undef );
    my %has    = map { $_ => 1 } map { split /, */ } $replay->query('SHOW GRANTS') =~ /^GRANT (.*?) ON [*][.][*] TO /mg;
    my $may_replay = any { $has{$_} } 'SUPER', 'BINLOG_ADMIN', 'REPLICATION_APPLIER', 'BINLOG REPLAY';
    die "$options->{slave_user} cannot replay events on ${\ _server($options) }: grant it ALL PRIVILEGES ON *.*\n"
        if !$has{'ALL PRIVILEGES'} && !( $may_replay && $has{INSERT} && $has{UPDATE} && $has{DELETE} );
    say 'mysql and mysqlbinlog work, and the account can write on ', _server($options);
    return;
}

sub apply_files ($options) {
    require_options( $options, qw(target_version apply_files) );
    my @paths = grep { length } split /,/, $options->{apply_files} or die "--apply_files names no file\n";
    my $name  = "$options->{slave_host}_$options->{slave_port}" =~ tr{/}{_}r;
    my $stamp = $options->{timestamp}                           =~ tr{/}{_}r;
    my $total = "$options->{workdir}/total_binlog_for_$name.$stamp.binlog";

    my $flavor;
    write_file(
        $total,
        sub ($sink) {
            if ( $options->{handle_raw_binlog} ) { $flavor = _join_logs( \@paths, $sink ) }
            else                                 { _copy( $_, $sink ) for @paths }
            return !!1;
        }
    );
    say "Joined the files in $total";
    return 0 if $options->{no_apply};

    require File::Temp;
    my $scratch = File::Temp->newdir( DIR => $options->{workdir} );
    my $replay  = _log_in( $options, flavor => $flavor, scratch_dir => "$scratch" );
    my $error =
        _replay( $replay, write => sub ($sink) { _copy( $total, $sink ) }, is_sql => !$options->{handle_raw_binlog} );
    my $log = "$options->{workdir}/relay_log_apply_for_${name}_${stamp}_err.log";
    eval {
        write_file( $log, sub ($sink) { $sink->($error); 1 } );
    } or print {*STDERR} $@;
    die { message => "the replay failed, and may have applied a part: $error", exit_code => REPLAY_FAILED } if $error;
    say 'Applying log files succeeded.';
    return 0;
}

sub _join_logs ( $paths, $sink ) {
    my $splice = MasterHA::Node::Log::Splice->new( sink => $sink );
    $splice->add( MasterHA::Node::Log::File->new($_) ) for @$paths;
    say 'Left out the last transaction, which is unfinished' if $splice->finish;
    return $splice->format->flavor;
}

sub _copy ( $path, $sink ) {
    open my $file, '<:raw', $path or die "cannot read $path: $!\n";
    while ( read( $file, my $chunk, CHUNK ) // die "cannot read $path: $!\n" ) { $sink->($chunk) }
    return;
}

# Returns the error, if any. A setting that stops administrators too is lifted meanwhile; read_only stays on.
sub _replay ( $replay, %job ) {
    my $settings = $replay->query(q{SHOW GLOBAL VARIABLES LIKE '%read\_only'});
    my ( $lift, $lock ) =
          $settings =~ /^super_read_only\tON$/m ? ( 'super_read_only = 0', 'super_read_only = 1' )
        : $settings =~ /^read_only\tNO_LOCK_NO_ADMIN$/m
        ? ( q{read_only = 'NO_LOCK'}, q{read_only = 'NO_LOCK_NO_ADMIN'} )
        : ();
    my $error = eval {
        $replay->query("SET GLOBAL $lift") if $lift;
        $replay->run(%job);
        q{};
    } // $@;
    return $error if !$lock || eval { $replay->query("SET GLOBAL $lock"); 1 };
    print {*STDERR} "The server may still have $lift: $@";
    return $error;
}

sub _log_in ( $options, %settings ) {
    return MasterHA::Node::Replay->new(
        {
            %$options{qw(disable_log_bin client_bindir client_libdir)}, %settings,
            host     => $options->{slave_ip} // $options->{slave_host},
            port     => $options->{slave_port},
            user     => _unescape( $options->{slave_user} ),
            password => _unescape( $options->{slave_pass} // q{} ),
        }
    );
}

sub _server ($options) {
    return "$options->{slave_host}:$options->{slave_port}";
}

# MHA's manager puts a backslash before each of these.
sub _unescape ($text) {
    return $text =~ s/\\([ \\"!#&;`|*?~<>^()\[\]{}\$,])/$1/gr;
}

1;
