package MasterHA::Config::Draft;
use MasterHA::Class;
use re '/a';

use Fcntl      qw(O_CREAT O_EXCL O_WRONLY);
use List::Util qw(all first);
use MasterHA::Config::Document;
use MasterHA::Config::Parameters qw(parameter parameter_names);
use MasterHA::Config::Value      qw(parse_value);
use MasterHA::Error              qw(attempt error_text fail);
use MasterHA::Node::PrivateDir   qw(make_parents sync_directory_of write_all);
use Types::Standard              qw(ArrayRef HashRef);

# A new config file, from which every value reads back as it was given.

has defaults => ( is => 'ro', isa => HashRef, required => 1 );
has servers => ( is => 'ro', isa => ArrayRef [HashRef], required => 1 );

# What the global file gives already.
has inherited => ( is => 'ro', isa => HashRef, default => sub { {} } );

# For what is not set: the comment, and the lines to choose from.
my @CHOICES = (
    [ 'An old master needs this to become a replica.', repl_password => q{} ],
    [
        'Clients follow the master by one of these: a virtual IP, HAProxy, or a hook.',
        master_vip                => '192.0.2.10/24',
        http_listen               => '0.0.0.0:9306',
        master_ip_failover_script => '/usr/local/bin/master_ip_failover'
    ],
    [ 'Tells you of failovers and trouble.', event_script => '/usr/local/bin/send_report' ],
);

# Undef for a value that no line can hold.
sub line_for ( $class, $key, $value ) {
    return first { _reads_as( $_, $value ) } map { "$key=$_$value$_" } q{}, q{"}, q{'};
}

sub text ($self) {
    my %defaults = ( %{ $self->defaults },  $self->_shared );
    my %known    = ( %{ $self->inherited }, %defaults );
    my $text     = <<~'END' . _lines( \%defaults ) . join q{}, map { _choice( \%known, @$_ ) } @CHOICES;
        # Written by masterha_init, and yours to edit. The master is not set here: it is the server that the others follow.
        # masterha_check_repl tries this file, and docs/configuration.md lists every parameter.

        [server default]
        END
    $text .=
        "\n# In a server's section, candidate_master=1 prefers it as the new master, and no_master=1 rules it out.";
    for my $index ( keys @{ $self->servers } ) {
        my %own = %{ $self->servers->[$index] };
        delete @own{ grep { defined $known{$_} && $known{$_} eq ( $own{$_} // q{} ) } keys %own };
        $text .= sprintf "\n[server%d]\n%s", $index + 1, _lines( \%own );
    }
    return $text;
}

# It replaces nothing, and follows no link.
sub create ( $self, $path ) {
    my $text  = $self->text;
    my $error = attempt { make_parents( $path, oct 755 ) };
    fail( ucfirst( error_text($error) ) . '. Run this as root, or choose another --conf.' ) if $error;
    sysopen my $file, $path, O_WRONLY | O_CREAT | O_EXCL, oct 600
        or fail(
        "Cannot create $path: $!. " . ( $!{EACCES} ? 'Run this as root, or choose' : 'Choose' ) . ' another --conf.' );
    local $SIG{XFSZ} = 'IGNORE';
    return
           if chmod( oct 600, $file )
        && write_all( $file, $text )
        && $file->sync
        && close($file)
        && sync_directory_of($path);
    my $cause = "$!";
    unlink $path;
    fail("Cannot write $path: $cause.");
}

# What all servers have alike, and may inherit.
sub _shared ($self) {
    my ( $first, @others ) = @{ $self->servers };
    return map { $_ => $first->{$_} } grep {
        my $key = $_;
        defined $first->{$key}
            && $first->{$key} ne ( $self->inherited->{$key} // q{} )
            && parameter($key)->{scope} ne 'own'
            && all { ( $_->{$key} // q{} ) eq $first->{$key} }
            @others
    } keys %$first;
}

sub _choice ( $known, $comment, @pairs ) {
    my %examples = @pairs;
    return if grep { defined $known->{$_} } keys %examples;
    return "\n# $comment\n", map { "#$_=$examples{$_}\n" } grep { exists $examples{$_} } @pairs;
}

sub _lines ($values) {
    return join q{}, map {
        ( __PACKAGE__->line_for( $_, $values->{$_} ) // fail("A config file cannot hold the value of $_.") ) . "\n"
    } grep { defined $values->{$_} } parameter_names();
}

sub _reads_as ( $text, $value ) {
    my ( $line, @more ) = MasterHA::Config::Document->parse($text);
    return !!0 if @more || $line->{end} || !defined $line->{key};
    my ( $read, @warnings ) = eval { parse_value( parameter( $line->{key} ), $line->{value} ) } or return !!0;
    return ( $read // q{} ) eq $value && !@warnings;
}

1;
