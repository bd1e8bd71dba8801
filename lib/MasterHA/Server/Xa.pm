package MasterHA::Server::Xa;
use MasterHA::Class;

use MasterHA::Error         qw(attempt error_kind fail_on);
use MasterHA::Node::Clock   qw(wait_until);
use MasterHA::Server::Quote qw(quote_text);

# The XA transactions that are prepared on one server, and wait for their client to commit or roll back.

# How MySQL 8 says that a privilege is missing.
use constant XAER_RMERR => 1401;

# One that has outlived its session, or came by replication, belongs to no thread.
use constant COUNT_DETACHED =>
    'SELECT COUNT(*) FROM information_schema.innodb_trx WHERE trx_mysql_thread_id = 0 AND trx_rows_modified > 0';

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# Their ids, as XA COMMIT takes them. Dies if there may be some that our account is not shown.
# Takes the answer to `question`, if that has gone with another statement.
sub prepared ( $self, $rows = undef ) {
    my ( $server, @rows ) = ( $self->server );
    my $error = attempt { @rows = $rows ? @$rows : $server->rows( $self->question ) };
    if ($error) {
        die $error if error_kind($error) ne 'sql' || $error->number != XAER_RMERR;
        return     if !$self->_may_have_any;
        fail_on(
            $server->label,
            sprintf(
                'it may have prepared XA transactions, which the account %s cannot list. '
                    . 'Grant it XA_RECOVER_ADMIN ON *.*',
                $server->config->user
            ),
            kind   => 'sql',
            number => XAER_RMERR
        );
    }
    my @ids = sort map { $self->_id_in($_) } @rows;
    return @ids;
}

sub question ($self) {
    return $self->server->dialect->is_mariadb ? 'XA RECOVER' : 'XA RECOVER CONVERT XID';
}

# Has any client begun one since the server started?
sub is_in_use ($self) {
    my ($count) = $self->server->rows(q{SHOW GLOBAL STATUS LIKE 'Com_xa_start'});
    return !!$count->{Value};
}

# Of those that are prepared now, the ones that still are after that time.
sub lasting ( $self, $seconds ) {
    my @lasting    = $self->prepared or return;
    my $have_ended = sub () {
        my %is_prepared = map { $_ => 1 } $self->prepared;
        @lasting = grep { $is_prepared{$_} } @lasting;
        return !@lasting;
    };
    wait_until( $seconds, $have_ended );
    return @lasting;
}

# For a writable server that forgets_xa. Its table of GTIDs lacks each XA PREPARE that it has replicated. After a
# restart its replicas would look errant, and a copy of it would prepare them again. Rows of that table may overlap.
sub store_gtids ($self) {
    return if !$self->is_in_use;
    my ( $server, $has_tags ) = ( $self->server, $self->server->dialect->is_mysql_since( 8, 3 ) );
    my @rows = map {
        my ( $uuid, $tag ) = split /:/, $_->[0];
        '(' . join( ', ', quote_text($uuid), @$_[ 1, 2 ], $has_tags ? quote_text( $tag // q{} ) : () ) . ')';
    } $server->purged_gtids->intervals or return;
    my $session = $server->twin->connect;
    $session->rows($_)
        for 'SET SESSION sql_log_bin = 0',
        'INSERT INTO mysql.gtid_executed VALUES '
        . join( ', ', @rows )
        . ' ON DUPLICATE KEY UPDATE interval_end = GREATEST(interval_end, VALUES(interval_end))';
    return $session->disconnect;
}

sub count_writers ($self) {
    return $self->server->value( '(' . COUNT_DETACHED . ')' );
}

sub count_lasting_writers ($self) {
    return $self->server->value( '(' . COUNT_DETACHED . ' AND trx_started < NOW() - INTERVAL 1 SECOND)' );
}

sub _may_have_any ($self) {
    return $self->is_in_use || $self->count_writers;
}

sub _id_in ( $self, $row ) {
    my $bytes = $self->server->dialect->is_mariadb ? $row->{data} : pack 'H*', $row->{data} =~ s/\A0x//r;
    my @parts = unpack "a$row->{gtrid_length} a$row->{bqual_length}", $bytes;
    return join ',', ( map { /\A[\w .:\/-]*\z/a ? "'$_'" : sprintf "X'%s'", unpack 'H*', $_ } @parts ),
        $row->{formatID};
}

1;
