package MasterHA::Server::FencedStart;
use MasterHA::Class;

use MasterHA::Error         qw(attempt error_kind);
use MasterHA::Node::Clock   qw(wait_until);
use MasterHA::Server::Quote qw(quote_name quote_text);

# Undoes what a start behind the fence has left in a running server, other than read_only.

use constant { CHANNEL => 'masterha_unfence', APPLIER_SECONDS => 5 };

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# MariaDB's transactions start out read-only there, the applier's too. A session keeps the setting that it began with,
# so a pool that connected early could never write, not even after a promotion. Our own sessions set their own.
# With $is_rerun, a run that was killed may have changed the setting and not have ended them.
sub allow_transactions ( $self, $is_rerun = !!0 ) {
    my $server = $self->server;
    my $name   = $server->dialect->series >= 11_001 ? 'transaction_read_only' : 'tx_read_only';
    return if !$server->dialect->is_mariadb || !$is_rerun && !$server->is_on($name);
    my $error = attempt { $server->set_globals( $name => 'OFF' ) };
    die $error if $error && !( error_kind($error) eq 'sql' && $self->_allow_through_applier($name) );
    my $sessions = $server->sessions;
    return $sessions->end( map { $_->{Id} } grep { $_->{User} ne $server->config->user } $sessions->clients );
}

# Setting it takes SUPER, which our account need not have. But the fence's init_slave sets it whenever an applier starts.
# This channel's receiver never does.
sub _allow_through_applier ( $self, $name ) {
    my $server = $self->server;
    return !!0 if $self->has_own_init_slave;
    my $channel = $server->replication(CHANNEL);
    $channel->stop if $channel->find;
    $channel->change( host => 'masterha.invalid', gtid => 0 );
    $channel->start_applier;
    my $is_allowed = wait_until( APPLIER_SECONDS, sub () { !$server->is_on($name) } );
    $channel->stop;
    $channel->remove;
    return $is_allowed;
}

# The fence leaves that one alone.
sub has_own_init_slave ($self) {
    return ( $self->server->value('@@GLOBAL.init_slave') // q{} ) !~
        /\A(?:SET GLOBAL \w+_read_only=0, SESSION \w+=0)?\z/;
}

# The server writes what it has read from mysqld-auto.cnf back at the next SET PERSIST. Undef is for no value.
sub persist ( $self, %values ) {
    for my $name ( sort keys %values ) {
        $self->server->rows(
            defined $values{$name}
            ? sprintf( 'SET PERSIST_ONLY %s = %s', quote_name($name), quote_text( $values{$name} ) )
            : 'RESET PERSIST IF EXISTS ' . quote_name($name)
        );
    }
    return;
}

1;
