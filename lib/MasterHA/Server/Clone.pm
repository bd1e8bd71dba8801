package MasterHA::Server::Clone;
use MasterHA::Class;

use List::Util               qw(max);
use MasterHA::Error          qw(attempt);
use MasterHA::Node::Clock    qw(wait_until);
use MasterHA::Node::Position qw(compare_positions log_stem);
use MasterHA::Server::Accounts;
use MasterHA::Server::Quote qw(quote_text);

# MySQL's clone plugin on one server.

use constant KILL_SECONDS => 30;

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

sub is_installed ($self) {
    return !!$self->server->rows(
        q{SELECT 1 FROM information_schema.plugins WHERE plugin_name = 'clone' AND plugin_status = 'ACTIVE'});
}

# What lock_again needs, or undef if install has nothing to unlock.
sub locked_state ($self) {
    my $server = $self->server;
    return undef if !$server->is_on('super_read_only');
    return {
        transaction_read_only => $server->is_on('transaction_read_only') ? 'ON' : 'OFF',
        newest_session        => max( map { $_->{Id} } $server->sessions->all ),
    };
}

# It is not replicated, but super_read_only forbids it. While that is off, privileged accounts have only sessions that
# began read-only. The caller sees to lock_again.
sub install ($self) {
    my $server = $self->server;
    if ( $server->is_on('super_read_only') ) {
        $server->set_globals( transaction_read_only => 'ON' );
        my $privileged = MasterHA::Server::Accounts->new( server => $server )->privileged_users;
        $self->_end_clients( sub ($session) { !$privileged || $privileged->{ $session->{User} } } );
        $server->set_globals( super_read_only => 'OFF' );
    }
    $server->rows(q{INSTALL PLUGIN clone SONAME 'mysql_clone.so'});
    return;
}

# Unless the server has been promoted meanwhile. A session that began read-only would stay so after a promotion.
sub lock_again ( $self, $before ) {
    my $server = $self->server;
    $server->rows('SET GLOBAL super_read_only = @@GLOBAL.read_only');
    return if $before->{transaction_read_only} eq 'ON';
    $server->set_globals( transaction_read_only => 'OFF' );
    return $self->_end_clients( sub ($session) { $session->{Id} > $before->{newest_session} } );
}

sub _end_clients ( $self, $is_meant ) {
    my ( $sessions, $own ) = ( $self->server->sessions, $self->server->config->user );
    return $sessions->end( map { $_->{Id} } grep { $_->{User} ne $own && $is_meant->($_) } $sessions->clients );
}

# Into a directory, while the server goes on with the data that it has. $meanwhile may die to end it.
sub fetch ( $self, %how ) {
    my ( $server, $donor ) = ( $self->server, $how{donor} );
    $server->set_globals( clone_valid_donor_list => "$donor->{host}:$donor->{port}" );
    my $sql = sprintf 'CLONE INSTANCE FROM %s@%s:%d IDENTIFIED BY %s DATA DIRECTORY = %s%s',
        ( map { quote_text($_) } @$donor{qw(user host)} ), $donor->{port},
        ( map { quote_text($_) } $donor->{password}, $how{dir} ), $how{requires_tls} ? ' REQUIRE SSL' : q{};

    # The server does not notice that a client has gone, so the statement must be ended from another session.
    my ( $connection, $spare ) = ( $server->connection, $server->twin->connect );
    $connection->start($sql);
    my $is_done = eval { $how{meanwhile}->() until $connection->is_readable(0.02); 1 };
    return $connection->finish(0) if $is_done;
    my $error = $@;
    attempt { $spare->connect->rows( 'KILL ' . $connection->id ) };
    die $error;
}

# For one that has outlived its command. Our directories are known by $mark.
sub end_orphan ( $self, $mark ) {
    my $server = $self->server;
    my $ask    = sub () {
        map      { $_->{id} }
            grep { index( $_->{destination}, $mark ) >= 0 }
            $server->rows(
            q{SELECT pid AS id, destination AS destination FROM performance_schema.clone_status WHERE state = 'In Progress'}
            );
    };
    attempt { $server->rows("KILL $_") } for $ask->();
    return wait_until( KILL_SECONDS, sub () { !$ask->() } );
}

sub bytes_fetched ($self) {
    return 0 + $self->server->value('(SELECT COALESCE(SUM(data), 0) FROM performance_schema.clone_progress)');
}

# The rest is for a server that has been started on a clone. This is where its donor's own binlog stood.
sub donor_position ($self) {
    my ($row) =
        $self->server->rows('SELECT binlog_file AS file, binlog_position AS pos FROM performance_schema.clone_status');
    return $row && length $row->{file} ? { file => $row->{file} =~ s{.*/}{}r, pos => 0 + $row->{pos} } : undef;
}

# And where its donor's applier stood, in the binlog of that stem. The coordinator's row lags behind the workers'.
sub applied_position ( $self, $stem ) {
    my ($newest) = sort { compare_positions( $b, $a ) } map { +{ file => $_->{file}, pos => 0 + $_->{pos} } }
        grep { $_->{file} =~ /[.][0-9]+\z/ && log_stem( $_->{file} ) eq $stem } $self->server->rows( <<~'SQL' );
        SELECT master_log_name AS file, master_log_pos AS pos FROM mysql.slave_relay_log_info WHERE master_log_name IS NOT NULL
        UNION ALL SELECT master_log_name, master_log_pos FROM mysql.slave_worker_info
        SQL
    return $newest;
}

1;
