package MasterHA::Node::Command;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use Getopt::Long ();
use IO::Handle;
use MasterHA::Node;

our @EXPORT_OK = qw(run_command usage_error);

# Runs one of the node commands and returns its exit code. $command holds:
#   name      the command's name
#   options   Getopt::Long specifications
#   defaults  values for the options that were not given
#   main      called with the options; returns the exit code. Dying with "message\n" gives exit code 1,
#             and with { message => "text\n", exit_code => N } another.
sub run_command ( $command, @arguments ) {
    STDOUT->autoflush(1);
    my $exit_code = eval { _dispatch( $command, @arguments ) };
    return $exit_code if defined $exit_code;

    my $error = ref $@ eq 'HASH' ? $@ : { message => $@ || "failed without saying why\n" };
    print {*STDERR} map { "$command->{name}: $_\n" } $error->{message} =~ s/\n\z//r;
    _print_manual( \*STDERR, 0 ) if $error->{usage};
    return $error->{exit_code} // 1;
}

sub usage_error ($message) {
    die { message => $message, usage => 1 };
}

sub _dispatch ( $command, @arguments ) {
    my $options = _parse( $command, @arguments );
    if ( $options->{help} ) {
        _print_manual( \*STDOUT, 1 );
        return 0;
    }
    if ( $options->{version} ) {
        say "$command->{name} version $MasterHA::Node::VERSION.";
        return 0;
    }
    return $command->{main}->($options);
}

# One dash or two, any letter case and any unique prefix, as MHA's users have in their crontabs.
sub _parse ( $command, @arguments ) {
    my %options = %{ $command->{defaults} // {} };
    my @complaints;
    local $SIG{__WARN__} = sub ($complaint) { push @complaints, $complaint =~ s/\n\z//r };
    Getopt::Long::Parser->new( config => [qw(default auto_abbrev permute no_getopt_compat)] )
        ->getoptionsfromarray( \@arguments, \%options, @{ $command->{options} // [] }, qw(help version) )
        or usage_error( join '; ', @complaints );

    # A stray word may be the second half of a password, so it is not shown.
    say {*STDERR} "$command->{name}: ignoring ", scalar @arguments, ' word(s) that belong to no option' if @arguments;
    return \%options;
}

sub _print_manual ( $fh, $verbosity ) {
    require Pod::Usage;
    Pod::Usage::pod2usage( -input => $0, -output => $fh, -verbose => $verbosity, -exitval => 'NOEXIT' ) if -f $0;
    return;
}

1;
