package MasterHA::Decision::CopyFit;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util                  qw(first);
use MasterHA::Decision::Finding qw(findings_that_apply);

our @EXPORT_OK = qw(engines_kept_by misfits some_of);

# Would a copy of the donor be whole, have room, and start read-only in the place of the target's data?

use constant { LISTED => 5, MARGIN => 1.1, SPARE_BYTES => 64e6 };

# With those that keep no rows on this host, or none over any restart.
my @ROWLESS = qw(MEMORY BLACKHOLE FEDERATED MRG_MYISAM);
my %KEPT_BY = (
    clone            => [ 'InnoDB',                                                      @ROWLESS ],
    'mariadb-backup' => [ qw(InnoDB Aria MyISAM CSV ARCHIVE ROCKSDB SEQUENCE SPIDER S3), @ROWLESS ],
);

# Nothing for a script: that knows what it can do.
sub engines_kept_by ($method) {
    return @{ $KEPT_BY{$method} // [] };
}

# Takes the method, every server's config, and of the target and the donor each a hash of:
#   config, formats, obstacles, outer_files (tables and files outside the data directory)
#   target   free_bytes, unit, outer_engine_dirs, why_writable (after a start), runs_events (after a start)
#   donor    data_bytes, lost_tables, has_events, events_denied, lacks (privileges), takes_login (the target's)
sub misfits (%facts) {
    my ( $method, $target, $donor ) = @facts{qw(method target donor)};
    my $from    = $donor->{config}->label;
    my $needed  = MARGIN * $donor->{data_bytes} + SPARE_BYTES;
    my @formats = map { "$_=$donor->{formats}{$_}" }
        grep { $donor->{formats}{$_} ne $target->{formats}{$_} } sort keys %{ $target->{formats} };
    my @outer = ( @{ $target->{outer_engine_dirs} }, map { @{ $_->{outer_files} } } $target, $donor );
    return findings_that_apply(
        $target->{config},
        ( map { [ 1, error => 'datadir', $_, 'Fix that, or rebuild it by hand' ] } @{ $target->{obstacles} } ),
        [
            scalar @{ $donor->{lacks} },
            error => 'missing_privileges',
            "our account lacks privileges on $from", 'Grant it ' . join( ', ', @{ $donor->{lacks} } ) . ' ON *.*'
        ],
        [
            defined $donor->{events_denied},
            error => 'events_denied',
            "the scheduled events of $from could not be turned off in its copy: " . ( $donor->{events_denied} // q{} ),
            'Grant that to our account'
        ],
        [
            scalar @{ $donor->{lost_tables} },
            error => 'loses_tables',
            "$method would lose the rows of " . some_of( @{ $donor->{lost_tables} } ),
            'Convert them to InnoDB, or set rebuild_script'
        ],
        [
            scalar @outer,
            error => 'outside_datadir',
            'only the data directory can be replaced, and there is data outside it: ' . some_of(@outer),
            'Rebuild it by hand'
        ],
        [
            scalar @formats,
            error => 'other_format',
            "it could not read the files of $from, which has @formats", 'Give it the same settings'
        ],
        [
            $target->{free_bytes} < $needed,
            error => 'no_space',
            sprintf(
                'the copy needs %.0f MB beside the old data, and only %.0f MB are free',
                $needed / 1e6,
                $target->{free_bytes} / 1e6
            ),
            'Make room there'
        ],
        [
            !$donor->{takes_login},
            error => 'other_accounts',
            "it would get the accounts of $from, which refuses the user and password of its section",
            'Give the two the same login'
        ],
        [
            defined $target->{why_writable},
            error => 'starts_writable',
            'it would start writable: ' . ( $target->{why_writable} // q{} ), 'Add read_only=1 to its option file'
        ],
        [
            $target->{runs_events} && $donor->{has_events},
            error => 'runs_events',
            "it has no fence, so it would start to run the scheduled events of $from",
            'Restart it with event_scheduler=OFF'
        ],
        _of_service( $target, $facts{servers} ),
    );
}

sub some_of (@names) {
    return join ', ', @names if @names <= LISTED;
    return join( ', ', @names[ 0 .. LISTED - 1 ] ) . ' and ' . ( @names - LISTED ) . ' more';
}

# A command in [server default] cannot be right for two instances on one host, and the other may be the master.
sub _of_service ( $target, $servers ) {
    my $config  = $target->{config};
    my @unset   = grep { !defined $config->$_ } qw(mysqld_stop_command mysqld_start_command);
    my $command = $config->mysqld_stop_command;
    my $sharer  = defined $command && first {
               $_->id ne $config->id
            && $_->ssh_ip eq $config->ssh_ip
            && $_->ssh_port == $config->ssh_port
            && ( $_->mysqld_stop_command // q{} ) eq $command
    } @$servers;
    return (
        [
            @unset && !defined $target->{unit},
            error => 'no_service',
            'its mysqld is not the main process of a systemd unit', 'Set ' . join ' and ', @unset
        ],
        [
            $sharer,
            error => 'shared_command',
            'its mysqld_stop_command is also that of ' . ( $sharer ? $sharer->label : q{} ) . ', on the same host',
            'Give each its own'
        ],
    );
}

1;
