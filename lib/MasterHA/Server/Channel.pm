package MasterHA::Server::Channel;
use MasterHA::Class;

use MasterHA::Node::Gtid     qw(gtid_set);
use MasterHA::Node::Position qw(log_stem);
use Types::Standard          qw(Enum HashRef Int);

# One replication channel at one moment: a row of SHOW SLAVE STATUS, with its columns under their old names.

use constant KILLED_COORDINATOR => 1756;

has status    => ( is => 'ro', isa => HashRef, required => 1 );
has flavor    => ( is => 'ro', isa => Enum [qw(mysql mariadb)], required => 1 );
has server_id => ( is => 'ro', isa => Int, required => 1 );

# Its row of performance_schema.replication_connection_configuration, on MySQL 8.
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

sub has_read_relay_log ($self) {
    return ( $self->status->{Slave_SQL_Running_State} // q{} ) =~ /has read all relay log/;
}

sub receiver_error ($self) {
    return $self->receiver_errno ? $self->status->{Last_IO_Error} : undef;
}

# Killing an idle coordinator is how we stop a torn applier: that error is no fault of the data.
sub applier_error ($self) {
    my $number = $self->status->{Last_SQL_Errno};
    return undef if !$number || $self->applier_runs || $number == KILLED_COORDINATOR;
    return "error $number: " . $self->status->{Last_SQL_Error};
}

# RESET SLAVE leaves a row behind that no longer follows anything.
sub is_in_use ($self) {
    return length $self->source_host && ( length $self->status->{Master_Log_File} || $self->receiver_runs );
}

sub points_at ( $self, $address ) {
    return $self->source_host eq $address->{host} && $self->source_port == $address->{port};
}

# Positions are undefined while a GTID channel has not heard from its source.
sub read ($self) {
    return _position( @{ $self->status }{qw(Master_Log_File Read_Master_Log_Pos)} );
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

sub held_gtids ($self) {
    return $self->executed_gtids->union( $self->retrieved_gtids );
}

# Each filter that is set, as a sorted list.
sub filters ($self) {
    my $status = $self->status;
    my @names  = grep { /\AReplicate_(?:Wild_)?(?:Do|Ignore)_(?:DB|Table)\z/ && length $status->{$_} } keys %$status;
    return { map { $_ => join ',', sort split /,/, $status->{$_} } @names };
}

# What feeding changes and must put back. It goes into the journal, so it holds no password.
sub settings ($self) {
    my ( $status, $extras ) = ( $self->status, $self->extras );
    return {
        name          => $self->name,
        host          => $self->source_host,
        port          => $self->source_port,
        gtid          => $self->gtid_use,
        delay         => $self->delay,
        tls           => ( $status->{Master_SSL_Allowed}            // 'No' ) ne 'No' ? 1 : 0,
        tls_verify    => ( $status->{Master_SSL_Verify_Server_Cert} // 'No' ) ne 'No' ? 1 : 0,
        bind          => $status->{Master_Bind}           // q{},
        compression   => $extras->{COMPRESSION_ALGORITHM} // 'uncompressed',
        requires_gtid => ( grep { $extras->{$_} } qw(GTID_ONLY SOURCE_CONNECTION_AUTO_FAILOVER) ) ? 1 : 0,
        connection    => $self->connection,
    };
}

# What a server that has no channel yet copies from this one, as Replication's change takes it.
sub connection ($self) {
    my %column = (
        tls_ca        => 'Master_SSL_CA_File',
        tls_capath    => 'Master_SSL_CA_Path',
        tls_cert      => 'Master_SSL_Cert',
        tls_key       => 'Master_SSL_Key',
        tls_cipher    => 'Master_SSL_Cipher',
        tls_version   => 'Master_TLS_Version',
        connect_retry => 'Connect_Retry',
    );
    my $status = $self->status;
    return { map { $_ => $status->{ $column{$_} } } grep { length $status->{ $column{$_} } } keys %column };
}

sub _position ( $file, $pos ) {
    return ( $file // q{} ) =~ /[.]\d+\z/a ? { file => $file, pos => 0 + $pos } : undef;
}

1;
