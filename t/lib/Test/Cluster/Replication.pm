package Test::Cluster::Replication;
use v5.26;
use Moo::Role;
use experimental 'signatures';

# A server's replication, in the old vocabulary (master, slave) whatever the build speaks.

use List::Util          qw(first);
use Test::Cluster::Util qw(wait_for);

sub replica_status ($self) {
    my $sql  = $self->is_mariadb ? 'SHOW ALL SLAVES STATUS' : $self->_dialect('SHOW SLAVE STATUS');
    my @rows = $self->rows($sql);
    my $row  = ( first { ( $_->{Channel_Name} // $_->{Connection_name} ) eq ( $self->channel // '' ) } @rows )
        // $rows[0];
    return undef if !$row;
    return { map { s/Source/Master/r =~ s/Replica(?!te)/Slave/r => $row->{$_} } keys %$row };
}

sub binlog_position ($self) {
    my $sql = $self->build->name =~ /8\.4|9\./ ? 'SHOW BINARY LOG STATUS' : 'SHOW MASTER STATUS';
    my $row = $self->row($sql) // return undef;
    return { file => $row->{File}, position => $row->{Position} };
}

sub gtid_executed ($self) {
    return $self->value( $self->is_mariadb ? 'SELECT @@gtid_current_pos' : 'SELECT @@global.gtid_executed' );
}

sub start_replica    ($self) { return $self->_on_channel('START SLAVE') }
sub stop_replica     ($self) { return $self->_on_channel('STOP SLAVE') }
sub start_io_thread  ($self) { return $self->_on_channel('START SLAVE IO_THREAD') }
sub stop_io_thread   ($self) { return $self->_on_channel('STOP SLAVE IO_THREAD') }
sub start_sql_thread ($self) { return $self->_on_channel('START SLAVE SQL_THREAD') }
sub stop_sql_thread  ($self) { return $self->_on_channel('STOP SLAVE SQL_THREAD') }
sub reset_replica    ($self) { return $self->stop_replica->_on_channel('RESET SLAVE ALL') }

sub change_source ( $self, $source = undef, %settings ) {
    my $start = delete $settings{start} // 1;
    my %all =
        ( $source ? $self->_settings_for( $source, \%settings ) : (), map { uc($_) => $settings{$_} } keys %settings );
    my @names = grep { defined $all{$_} } sort keys %all;
    my $list  = join ', ', map { $self->_dialect($_) . ' = ' . $self->_literal( $_, $all{$_} ) } @names;
    my $found = $self->replica_status;
    $self->stop_replica
        if $found && ( $found->{Channel_Name} // $found->{Connection_name} ) eq ( $self->channel // '' );
    $self->sql( ( $self->build->is_modern ? 'CHANGE REPLICATION SOURCE' : 'CHANGE MASTER' )
        . " TO $list"
            . $self->_for_channel );
    return $start ? $self->start_replica : $self;
}

sub _settings_for ( $self, $source, $given ) {
    my $by_gtid = $self->gtid && !grep { uc eq 'MASTER_LOG_FILE' } keys %$given;
    my $from    = $by_gtid ? {} : $source->binlog_position;
    return (
        MASTER_HOST          => $source->hostname,
        MASTER_PORT          => $source->port,
        MASTER_USER          => 'repl',
        MASTER_PASSWORD      => $self->passwords->{repl},
        MASTER_CONNECT_RETRY => 1,
        MASTER_LOG_FILE      => $from->{file},
        MASTER_LOG_POS       => $from->{position},
        $self->is_mariadb
        ? ( MASTER_USE_GTID => $by_gtid ? 'slave_pos' : 'no' )
        : ( MASTER_AUTO_POSITION => $by_gtid ? 1 : 0 ),
        $self->build->is_modern ? ( GET_MASTER_PUBLIC_KEY => 1, MASTER_RETRY_COUNT => 86_400 )           : (),
        $self->tls              ? ( MASTER_SSL            => 1, MASTER_SSL_CA      => $self->tls->{ca} ) : (),
    );
}

sub _literal ( $self, $name, $value ) {
    return $$value if ref $value;
    return $name eq 'MASTER_USE_GTID'
        || $value =~ /\A[\d.]+\z/ && $name !~ /HOST|PASSWORD/ ? $value : $self->dbh->quote($value);
}

sub enable_semi_sync_source ($self) {
    $self->sql( 'SET GLOBAL rpl_semi_sync_' . lc( $self->_dialect('MASTER') ) . '_enabled = 1' );
    return $self;
}

sub is_replicating ($self) {
    my $status = $self->replica_status;
    return $status && $status->{Slave_IO_Running} eq 'Yes' && $status->{Slave_SQL_Running} eq 'Yes' ? 1 : 0;
}

sub replicates_from ( $self, $source ) {
    my $status = $self->replica_status // return 0;
    return 0 if $status->{Master_Port} != $source->port;
    return scalar grep { $_ eq $status->{Master_Host} } $source->hostname, $source->ip;
}

sub wait_until_received ( $self, $source ) { return $self->_reach( $source, qw(Master_Log_File Read_Master_Log_Pos) ) }

sub wait_until_applied ( $self, $source ) {
    $self->_reach( $source, qw(Relay_Master_Log_File Exec_Master_Log_Pos) );
    wait_for $self->name . ' to record its last GTID', sub { !$self->_is_ending_last_event }
        if $self->is_mariadb;
    return $self;
}

# After DDL, MariaDB shows the new position first and the GTID later.
sub _is_ending_last_event ($self) {
    my $status = $self->replica_status // return 0;
    return $status->{Slave_SQL_Running} eq 'Yes'
        && "@$status{qw(Master_Log_File Read_Master_Log_Pos)}" eq
        "@$status{qw(Relay_Master_Log_File Exec_Master_Log_Pos)}"
        && ( $status->{Slave_SQL_Running_State} // q{} ) !~ /has read all relay log/;
}

sub _reach ( $self, $source, $file, $position ) {
    my $end = $source->binlog_position;
    wait_for $self->name . "'s $position to reach $end->{file}:$end->{position}", sub {
        my $status = $self->replica_status // return 0;
        return ( $status->{$file} cmp $end->{file} || $status->{$position} <=> $end->{position} ) >= 0;
    };
    return $self;
}

sub _on_channel ( $self, $sql ) {
    $self->sql( $self->_dialect($sql) . $self->_for_channel );
    return $self;
}

# On MariaDB the session's default_master_connection names it.
sub _for_channel ($self) {
    return $self->channel && !$self->is_mariadb ? ' FOR CHANNEL ' . $self->dbh->quote( $self->channel ) : '';
}

sub _dialect ( $self, $sql ) {
    return $self->build->is_modern ? $sql =~ s/SLAVE/REPLICA/r =~ s/MASTER/SOURCE/r : $sql;
}

1;
