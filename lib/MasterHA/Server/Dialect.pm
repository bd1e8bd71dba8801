package MasterHA::Server::Dialect;
use MasterHA::Class;

use MasterHA::Error qw(fail);
use Types::Standard qw(ArrayRef Int Str);

# How one server version spells things. The rest of the code writes MASTER and SLAVE, as MySQL 5.7 does.

use constant NOT_SUPPORTED => 1235;    # the servers' error number for it

# A new session takes its variables from the server's. These are the ones that would cut, refuse or reword our answers.
my @EVERYWHERE = (
    q{sql_mode = ''},
    'autocommit = 1',
    q{completion_type = 'NO_CHAIN'},
    'sql_select_limit = 18446744073709551615',
    'max_join_size = 18446744073709551615',
    'sql_big_selects = 1',
    'sql_safe_updates = 0',
    'sql_auto_is_null = 0',
    'sql_quote_show_create = 1',
    'group_concat_max_len = 1048576',
    q{lc_messages = 'en_US'},    # we cut the statement, and so any password, out of an error by its English words
    'wait_timeout = 28800',      # or the sessions that hold our locks would end while we work on another server
);

has version => ( is => 'ro', isa => Str, required => 1 );
has _numbers => ( is => 'lazy', isa => ArrayRef [Int] );

sub _build__numbers ($self) {
    my @numbers = $self->version =~ /\A(?:5[.]5[.]5-(?=\d))?(\d+)[.](\d+)[.](\d+)/a;
    return @numbers ? \@numbers : fail( sprintf "cannot read the server version '%s'", $self->version );
}

sub flavor ($self) {
    return $self->version =~ /mariadb/i ? 'mariadb' : 'mysql';
}

sub is_mariadb ($self) {
    return $self->flavor eq 'mariadb';
}

# Major and minor version as one comparable number: replication is safe from an older series to a newer one.
sub series ($self) {
    return $self->_numbers->[0] * 1000 + $self->_numbers->[1];
}

sub series_name ($self) {
    return join '.', @{ $self->_numbers }[ 0, 1 ];
}

sub is_mysql_since ( $self, $major, $minor, $patch = 0 ) {
    return !$self->is_mariadb && $self->is_since("$major.$minor.$patch");
}

# A version of its own flavor, such as 8.0.22. One that is false never comes.
sub is_since ( $self, $version ) {
    my ( $major, $minor, $patch ) = split /[.]/, $version || return !!0;
    return ( $self->series <=> $major * 1000 + $minor || $self->_numbers->[2] <=> $patch ) >= 0;
}

# Older ones lack channels, super_read_only or a status that shows an idle applier.
sub is_supported ($self) {
    return $self->is_since( $self->is_mariadb ? '10.2.0' : '5.7.8' );
}

sub says_replica ($self) {
    return $self->is_mysql_since( 8, 0, 26 );
}

sub has_super_read_only ($self) {
    return !$self->is_mariadb;
}

# NO_LOCK and NO_LOCK_NO_ADMIN, beyond ON.
sub has_read_only_levels ($self) {
    return $self->is_mariadb && $self->series >= 12_000;
}

sub show_channels ($self) {
    return $self->is_mariadb ? 'SHOW ALL SLAVES STATUS' : $self->_reworded('SHOW SLAVE STATUS');
}

sub show_read_only ($self) {
    return 'SELECT @@GLOBAL.read_only AS read_only';
}

sub show_replicas ($self) {
    return $self->says_replica ? 'SHOW REPLICAS' : 'SHOW SLAVE HOSTS';
}

sub show_binlog_status ($self) {
    return $self->is_mysql_since( 8, 2 ) ? 'SHOW BINARY LOG STATUS' : 'SHOW MASTER STATUS';
}

# UUID_SHORT holds the second at which the server started, which tells a restart more exactly than Uptime does.
# The answer waits until that second is over, so that no later start can have the same mark.
sub select_gtids ($self) {
    my @names =
        $self->is_mariadb
        ? qw(gtid_slave_pos gtid_current_pos gtid_binlog_pos gtid_binlog_state)
        : qw(gtid_executed gtid_purged);
    my $wait = 'IF(UUID_SHORT() >> 24 & 0xFFFFFFFF = UNIX_TIMESTAMP(), SLEEP(1.01 - MICROSECOND(NOW(6)) / 1e6), 0)';
    return 'SELECT ' . join ', ', 'UUID_SHORT() >> 24 AS start_mark', "$wait AS start_wait",
        map { "\@\@GLOBAL.$_ AS $_" } @names;
}

# Channel settings that the status leaves out.
sub select_channel_settings ($self) {
    return undef if $self->is_mariadb;
    return 'SELECT * FROM performance_schema.replication_connection_configuration'
        . ' JOIN performance_schema.replication_applier_configuration USING (CHANNEL_NAME)';
}

# MariaDB has the count in its status.
sub select_heartbeats ($self) {
    return undef if $self->is_mariadb;
    return
        'SELECT channel_name AS name, count_received_heartbeats AS heartbeats FROM performance_schema.replication_connection_status';
}

# $verb is START, STOP or RESET; $detail a thread or ALL; $channel a quoted name, or undef for the default channel.
sub replica_statement ( $self, $verb, $detail, $channel ) {
    return $self->_for_channel( $self->_reworded("$verb SLAVE"), $detail, $channel );
}

# $options is a list of names such as MASTER_HOST and their values, already quoted.
sub change_source ( $self, $options, $channel ) {
    my @pairs = @$options;
    my @clauses;
    while ( my ( $name, $value ) = splice @pairs, 0, 2 ) {
        push @clauses, ( $self->says_replica ? $name =~ s/MASTER/SOURCE/r : $name ) . "=$value";
    }
    my $verb = $self->says_replica ? 'CHANGE REPLICATION SOURCE' : 'CHANGE MASTER';
    return $self->_for_channel( $verb, 'TO ' . join( ', ', @clauses ), $channel );
}

# A column or variable name in the old words.
sub old_name ( $class, $name ) {
    return ( $class->old_names($name) )[0];
}

sub old_names ( $class, @names ) {
    state $old = {qw(Replica Slave replica slave Source Master source master)};
    state %seen;
    return map { $seen{$_} //= s/(?<![A-Za-z])(Replica|replica|Source|source)(?![a-z])/$old->{$1}/gr } @names;
}

sub _reworded ( $self, $sql ) {
    return $self->says_replica ? $sql =~ s/SLAVE/REPLICA/r : $sql;
}

# MySQL applies a statement with no channel clause to every channel, so the default one is named too.
sub _for_channel ( $self, $verb, $rest, $channel ) {
    my @words = $self->is_mariadb ? ( $verb, $channel, $rest ) : ( $verb, $rest, 'FOR CHANNEL', $channel // q{''} );
    return join ' ', grep { defined && length } @words;
}

sub session_settings ($self) {
    my $has_new_name = $self->is_mariadb ? $self->series >= 11_001 : $self->is_mysql_since( 5, 7, 20 );
    return 'SET NAMES utf8mb4, SESSION ' . join ', ', @EVERYWHERE,
        $has_new_name     ? 'transaction_read_only = 0' : 'tx_read_only = 0',
        $self->is_mariadb ? 'max_statement_time = 0'    : 'max_execution_time = 0';
}

1;
