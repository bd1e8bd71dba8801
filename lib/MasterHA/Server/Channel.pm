package MasterHA::Server::Channel;
use MasterHA::Class;

use MasterHA::Node::Gtid             qw(gtid_set);
use MasterHA::Node::Position         qw(compare_positions log_stem);
use MasterHA::Server::ChannelOptions qw(options_of);
use MasterHA::Server::Filters        qw(filters_in);
use Types::Standard                  qw(Enum HashRef Int);

# One replication channel at one moment: a row of SHOW SLAVE STATUS, with its columns under their old names.

use constant { KILLED_COORDINATOR => 1756, HUGE_BYTES => 1_000_000_000 };

my %CONNECT_ERROR = (
    1040 => 'Too many connections',
    1045 => 'Access denied',
    1129 => 'Host is blocked because of many connection errors',
    1130 => 'Host is not allowed to connect',
    2003 => q{Can't connect to the server},
    2005 => 'Unknown host',
    2013 => 'Lost connection',
    2026 => 'TLS connection error',
);

has status    => ( is => 'ro', isa => HashRef, required => 1 );
has flavor    => ( is => 'ro', isa => Enum [qw(mysql mariadb)], required => 1 );
has server_id => ( is => 'ro', isa => Int, required => 1 );

# Its connection's and its applier's configuration in performance_schema, on MySQL.
has extras => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub name             ($self) { return $self->status->{Channel_Name} // $self->status->{Connection_name} // q{} }
sub source_host      ($self) { return $self->status->{Master_Host} }
sub source_port      ($self) { return 0 + $self->status->{Master_Port} }
sub source_server_id ($self) { return $self->status->{Master_Server_Id} || undef }
sub source_uuid      ($self) { return $self->status->{Master_UUID}      || undef }
sub source_text      ($self) { return $self->source_host . ':' . $self->source_port }
sub user             ($self) { return $self->status->{Master_User} }
sub delay            ($self) { return 0 + ( $self->status->{SQL_Delay} // 0 ) }
sub lag              ($self) { return $self->status->{Seconds_Behind_Master} }
sub relay_log_space  ($self) { return $self->status->{Relay_Log_Space} }
sub heartbeats       ($self) { return $self->status->{Slave_received_heartbeats} // 0 }
sub is_receiving     ($self) { return $self->status->{Slave_IO_Running} eq 'Yes' }
sub receiver_runs    ($self) { return $self->status->{Slave_IO_Running} ne 'No' }
sub applier_runs     ($self) { return $self->status->{Slave_SQL_Running} eq 'Yes' }
sub receiver_state   ($self) { return $self->status->{Slave_IO_State} // q{} }
sub receiver_errno   ($self) { return 0 + $self->status->{Last_IO_Errno} }

# Deleting them may take longer than the driver waits for a statement in the middle of a batch.
sub has_huge_relay_logs ($self) {
    return ( $self->relay_log_space // 0 ) >= HUGE_BYTES;
}

# After a crash, MySQL 5.7 closes a parallel applier's gaps with an UNTIL, which then stops the next start too.
sub has_stopped_after_gaps ($self) {
    return
           $self->receiver_runs
        && !$self->applier_runs
        && !$self->applier_error
        && ( $self->status->{Until_Condition} // q{} ) eq 'DONE';
}

sub has_read_relay_log ($self) {
    return ( $self->status->{Slave_SQL_Running_State} // q{} ) =~ /has read all relay log/;
}

# MySQL 5.7 says that it could not connect, and only its number says why.
sub receiver_error ($self) {
    my ( $number, $text ) = ( $self->receiver_errno, $self->status->{Last_IO_Error} );
    return undef if !$number;
    return $text if $text !~ /retries: \d+\s*\z/a;
    return join ': ', "$text, error $number", $CONNECT_ERROR{$number} // ();
}

# Killing an idle coordinator is how we stop a torn applier: that error is no fault of the data.
sub applier_error ($self) {
    my $number = $self->status->{Last_SQL_Errno};
    return undef if !$number || $self->applier_runs || $number == KILLED_COORDINATOR;
    return "error $number: " . $self->status->{Last_SQL_Error};
}

# RESET SLAVE leaves a row behind that no longer follows anything. After a crash MariaDB may know only what it executed.
sub is_in_use ($self) {
    return length $self->source_host
        && ( length $self->status->{Master_Log_File} || $self->executed || $self->receiver_runs );
}

sub points_at ( $self, $address ) {
    return $self->source_host eq $address->{host} && $self->source_port == $address->{port};
}

# Positions are undefined while a GTID channel has not heard from its source. After a restart MySQL shows the read
# position that it last saved, or none; but it holds at least what it has executed.
sub read ($self) {
    my ( $read, $executed ) =
        ( _position( @{ $self->status }{qw(Master_Log_File Read_Master_Log_Pos)} ), $self->executed );
    return $read // $executed if !$read || !$executed || $self->source_server_id;
    return compare_positions( $read, $executed ) < 0 ? $executed : $read;
}

sub executed ($self) {
    return _position( @{ $self->status }{qw(Relay_Master_Log_File Exec_Master_Log_Pos)} );
}

sub executed_relay ($self) {
    return _position( @{ $self->status }{qw(Relay_Log_File Relay_Log_Pos)} );
}

sub relay_stem ($self) {
    my $position = $self->executed_relay;
    return $position && log_stem( $position->{file} =~ s{.*/}{}r );
}

# MySQL: 1 or 0. MariaDB: slave_pos, current_pos or 0.
sub gtid_use ($self) {
    return 0 + ( $self->status->{Auto_Position} // 0 ) if $self->flavor eq 'mysql';
    my $use = lc( $self->status->{Using_Gtid} // 'no' ) =~ s/replica/slave/r;
    return $use eq 'no' ? 0 : $use;
}

sub retrieved_gtids ($self) {
    return gtid_set( $self->flavor, $self->status->{Retrieved_Gtid_Set} // $self->status->{Gtid_IO_Pos} );
}

sub executed_gtids ($self) {
    return gtid_set( mysql => $self->status->{Executed_Gtid_Set} ) if $self->flavor eq 'mysql';

    # With current_pos a former master starts from its own GTIDs, which never enter gtid_slave_pos.
    my $own = $self->server_id;
    my @own = grep { /-$own-/ } split /,/, $self->status->{Gtid_IO_Pos} // q{};
    return gtid_set( mariadb => join ',', $self->status->{Gtid_Slave_Pos} // q{}, @own );
}

# What waits in MariaDB's relay log is the later, whatever its number.
sub held_gtids ($self) {
    my ( $held, $executed, $read ) =
        ( $self->executed_gtids->union( $self->retrieved_gtids ), $self->executed, $self->read );
    return $held
        if $self->flavor ne 'mariadb' || !$self->gtid_use || !$executed || compare_positions( $executed, $read ) >= 0;
    return $held->followed_by( $self->retrieved_gtids );
}

# Those of MariaDB's GTIDs whose domains its filter lets through.
sub in_its_domains ( $self, $gtids ) {
    my ( $only, $ignored ) = map {
        +{ map { $_ => 1 } ( $self->status->{"Replicate_${_}_Domain_Ids"} // q{} ) =~ /\d+/ag }
    } qw(Do Ignore);
    return $gtids->only( grep { !$ignored->{$_} && ( !%$only || $only->{$_} ) } $gtids->origins );
}

sub filters ($self) {
    return filters_in( $self->status );
}

# Whether it makes up GTIDs for a source that has none. Where our account may not look, it does unless it has one of
# the source's.
sub assigns_gtids ($self) {
    return !!0                                                   if $self->flavor ne 'mysql' || $self->gtid_use;
    return ( $self->settings->{assign_gtids} // 'OFF' ) ne 'OFF' if %{ $self->extras };
    my $source = $self->source_uuid // return !!0;
    return !grep { /\A\Q$source\E/ } $self->executed_gtids->origins;
}

# All its options, by the keys of ChannelOptions. They go into the journal, so there is no password.
sub settings ($self) {
    my %options = options_of( $self->flavor, %{ $self->extras }, %{ $self->status } );
    return {
        %options,
        name          => $self->name,
        port          => $self->source_port,
        gtid          => $self->gtid_use,
        delay         => $self->delay,
        requires_gtid => ( grep { $options{$_} } qw(gtid_only auto_failover) )
            || ( grep { length $options{$_} } qw(do_domain_ids ignore_domain_ids) ) ? 1 : 0,
    };
}

sub _position ( $file, $pos ) {
    return ( $file // q{} ) =~ /[.]\d+\z/a ? { file => $file, pos => 0 + $pos } : undef;
}

1;
