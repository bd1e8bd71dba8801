package MasterHA::Server::Restored;
use MasterHA::Class;

use MasterHA::Node::Gtid    qw(gtid_set);
use MasterHA::Server::Quote qw(quote_text);

# Tells a server that has been started on a copy which transactions it holds.

use constant SEARCH_SECONDS => 300;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# Both are for all channels, also one that could not be opened for want of its relay logs.
sub stop_channels   ($self) { return $self->_on_all_channels('STOP %s') }
sub remove_channels ($self) { return $self->_on_all_channels('RESET %s ALL') }

sub set_gtids ( $self, $gtids ) {
    my $server = $self->server;
    return $self->_set_mariadb_gtids($gtids) if $server->dialect->is_mariadb;
    my $missing = $gtids->minus( gtid_set( mysql => $server->value('@@GLOBAL.gtid_executed') ) );
    return                                                             if $missing->is_empty;
    return $server->set_globals( gtid_purged => '+' . $missing->text ) if $server->dialect->is_mysql_since( 8, 0 );
    $server->rows('RESET MASTER');
    return $server->set_globals( gtid_purged => $gtids->text );
}

# For the master: MariaDB's GTIDs at that position of its binlog, or undef if it has no such position.
sub gtids_at ( $self, $position ) {
    my $sql  = sprintf 'BINLOG_GTID_POS(%s, %d)', quote_text( $position->{file} ), $position->{pos};
    my $text = $self->server->value( $sql, SEARCH_SECONDS );
    return defined $text ? gtid_set( mariadb => $text ) : undef;
}

# MariaDB keeps its channels in files, which a copy leaves out.
sub _on_all_channels ( $self, $format ) {
    my $dialect = $self->server->dialect;
    $self->server->rows( sprintf( $format, $dialect->says_replica ? 'REPLICA' : 'SLAVE' ), SEARCH_SECONDS )
        if !$dialect->is_mariadb;
    return;
}

# With no state, its binlog would pass for one that has all since the beginning, and serve a replica that is too far
# behind without a word.
sub _set_mariadb_gtids ( $self, $gtids ) {
    my $server = $self->server;
    if ( $server->is_on('log_bin') ) {
        $server->rows('RESET MASTER');
        $server->set_globals( gtid_binlog_state => $gtids->text );
    }
    return $server->set_globals( gtid_slave_pos => $gtids->text );
}

1;
